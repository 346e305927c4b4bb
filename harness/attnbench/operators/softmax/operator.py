"""Softmax attention, as the harness sees it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from attnbench.operators.softmax import input_files, work
from attnbench.operators.softmax.case import SoftmaxCase
from attnbench.operators.softmax.features import features_of
from attnbench.operators.softmax.masks import parse_mask
from attnbench.operators.softmax.masks.packed import Packed
from attnbench.operators.softmax.properties import LISTED
from attnbench.operators.softmax.score_mod import ScoreMod
from attnbench.operators.softmax.shared_prefix import stored_keys
from attnbench.operators.softmax.tensors import DOUT, LSE, OUT, qkv_of
from attnbench.problem.case import changed
from attnbench.problem.definitions import Tensor, Tensors, Values
from attnbench.problem.operator import Operator, Work
from attnbench.problem.requests import MOST_REQUESTS

if TYPE_CHECKING:
    from attnbench.problem.conformance import Conformance
    from attnbench.problem.script import ScriptOrder
    from attnbench.reference.arrays import Arrays
    from attnbench.reference.input_set import InputSet, Observation


class Softmax(Operator[SoftmaxCase]):
    name = "softmax"
    case_type = SoftmaxCase
    properties = LISTED

    def inputs(self, case: SoftmaxCase) -> list[Tensor]:
        """They are drawn in this order too, so that a feature leaves the others' values as they are."""
        keywords = [tensor for feature in features_of(case) for tensor in feature.tensors(case)]
        return [*qkv_of(case), *([DOUT] if case.needs_gradients else []), *keywords]

    def results(self, case: SoftmaxCase) -> list[Tensor]:
        return [OUT, LSE] if case.lse else [OUT]

    def input_sets(self, arrays: Arrays, case: SoftmaxCase, seed: int, most_work: float = math.inf) -> list[InputSet]:
        from attnbench.operators.softmax.inputs.sets import input_sets

        return input_sets(arrays, case, seed, most_work)

    def observe(self, arrays: Arrays, case: SoftmaxCase, call: Callable[[Tensors], Tensors]) -> Observation | None:
        from attnbench.operators.softmax.dropout_probe.reading import DropoutProbe

        return DropoutProbe(arrays, case, call) if case.dropout else None

    def timed_inputs(self, checked: Any, seed: int, most_work: float = math.inf) -> InputSet:
        from attnbench.operators.softmax.inputs.timed import timed_inputs

        return timed_inputs(checked, seed, most_work)

    def work(self, case: SoftmaxCase, expectation: Any = None) -> Work:
        if expectation:
            pairs, keys = expectation.visible_pairs, stored_keys(case, expectation.keys_seen)
        else:
            pairs = case.heads * sum(
                q * min(kv, case.selected_keys) for q, kv in zip(case.q_lens, case.kv_lens, strict=True)
            )
            keys = case.kv_heads * (sum(case.kv_lens) - (len(case.kv_lens) - 1) * (case.shared_prefix or 0))
        return Work(work.flops(case, pairs), work.least_traffic(case, keys, pairs))

    def conformance(self) -> Conformance:
        from attnbench.operators.softmax.conformance import SoftmaxConformance

        return SoftmaxConformance()

    def make_case(self, given: Values) -> SoftmaxCase:
        values = self.with_defaults(given)
        values["mask"] = parse_mask(values["mask"], values["seq"], values["kv_seq"])
        if spelling := values["score_mod"]:
            batch = 1 if values["requests"] or values["page_size"] else values["batch"]
            sizes = batch, values["heads"], values["seq"], values["kv_seq"]
            file, _, name = str(spelling).rpartition(":")
            values["score_mod"] = ScoreMod(file, name, sizes)
        case = SoftmaxCase(**values)
        if not case.packed or case.batch > MOST_REQUESTS:  # such a batch is refused
            return case
        return changed(case, mask=Packed.of(case.mask, case.q_lens, case.kv_lens))

    def identity(self, case: SoftmaxCase) -> dict[str, Any]:
        of_file = {"inputs": input_files.digest_of(case.inputs)} if case.inputs else {}
        # An edited function makes another case, and a moved file does not.
        of_code = {"score_mod": f"{mod.source.digest}:{mod.name}"} if (mod := case.score_mod) else {}
        return super().identity(case) | {"mask": case.mask._identity()} | of_file | of_code

    def flattened(self, case: SoftmaxCase) -> SoftmaxCase:
        """The mask keeps the requests apart."""
        spelling = case.requests or f"{case.batch}q{case.seq}s{case.kv_seq}"
        return changed(case, batch=1, seq=case.mask.seq, kv_seq=case.mask.kv_seq, requests=spelling)

    def spelling(self, name: str, value: Any, values: Values) -> Any:
        return str(parse_mask(value, values["seq"], values["kv_seq"])) if name == "mask" else value

    def id_needs_a_file(self, values: Values) -> bool:
        return values["mask"].startswith("custom") or bool(values.get("inputs") or values.get("score_mod"))

    def avoidable_array(self, values: Values) -> tuple[str, int] | None:
        return "the whole score matrix", math.prod(values[name] for name in ("batch", "heads", "seq", "kv_seq"))

    def features_needed(self, case: SoftmaxCase) -> list[str]:
        """`latent` implies a value dimension of its own, and `top_k_block` implies `top_k`."""
        implied = {"value_dim": case.latent, "top_k": case.top_k_block}
        return [name for name in super().features_needed(case) if not implied.get(name)]

    def with_other_pages(self, case: SoftmaxCase) -> SoftmaxCase:
        return changed(case, _page_seed=1)

    def get_ready(self, case: SoftmaxCase, device: str) -> None:
        if case.score_mod:
            case.score_mod.get_ready(device)
        case.mask._get_ready(case.batch, case.heads, device)

    def runs_users_code(self, case: SoftmaxCase) -> bool:
        return bool(case.score_mod) or case.mask.kind == "custom"

    def require_script(self, case: SoftmaxCase) -> None:
        from attnbench.operators.softmax.script.steps import require_plain

        require_plain(case)

    def script_steps(self, case: SoftmaxCase, order: ScriptOrder) -> str:
        from attnbench.operators.softmax.script.steps import steps

        return steps(case, order)

    def may_be_kept(self, case: SoftmaxCase, was_right: bool) -> list[list[str]]:
        # A kernel that was right once does depend on K, so only then does an unchanged result tell of K alone.
        alone = [["v"], *([["k"]] if was_right else [])]
        of_keys = [["k", "v"], *([] if case.latent else alone)]  # a latent v is part of k, and cannot change alone
        return of_keys + ([["indices"]] if case.top_k else [])


OPERATOR = Softmax()
OPERATORS = (OPERATOR,)
