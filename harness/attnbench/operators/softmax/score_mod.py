"""A user's FlexAttention score_mod. The coordinator only reads its file, and the other processes run it."""

import functools
import inspect
from dataclasses import dataclass, replace
from typing import Any

from attnbench.errors import CaseCodeError, InputError, Unsupported, located, unknown
from attnbench.operators.softmax.masks.loading import blamed, load
from attnbench.operators.softmax.masks.mask_mod import MaskMod
from attnbench.operators.softmax.masks.source import MaskSource, how_to_define, read_source

_PARAMETERS = ("score", "b", "h", "q_idx", "kv_idx")
_EXTREME_SCORE = 1500.0  # no input set with extreme logits goes further
_USUAL_SCORES = (4.0, 8.0, 16.0, 32.0, 50.0)


def score_mod_spelling(value: Any) -> str | None:
    if (text := str(value).strip()).lower() == "none":
        return None
    file, _, name = (part.strip() for part in text.rpartition(":"))
    if not (file and name.isidentifier()):
        raise InputError(f"{text!r}: write it as FILE.py:NAME, where the file defines NAME({', '.join(_PARAMETERS)}).")
    return f"{file}:{name}"


@dataclass(frozen=True, repr=False)
class ScoreMod:
    """What a plugin finds in `case.score_mod`."""

    file: str
    name: str
    sizes: tuple[int, int, int, int]  # of the ranges of its indices. With requests, `b` is always 0.
    first_row: int = 0  # where the case is a part of another

    def __call__(self, score: Any, b: Any, h: Any, q_idx: Any, kv_idx: Any) -> Any:
        """Calls the user's function itself. On whole arrays, use `kit.modified_scores`."""
        return self._function.function(score, *self._own(b, h, q_idx, kv_idx))

    def __str__(self) -> str:
        return f"{self.file}:{self.name}"

    def __repr__(self) -> str:
        return repr(str(self))

    @functools.cached_property
    def source(self) -> MaskSource:
        with located(f"score_mod {self}"):
            return read_source(self.file, self.name, _PARAMETERS)

    def get_ready(self, device: str) -> None:
        """An index past a table's end would take a GPU's process down, so the borders are tried on the CPU first."""
        function = self._function
        self._at_the_borders(0.0)
        function.move_tables(device)

    def from_row(self, row: int) -> "ScoreMod":
        """Returns the same function for a case that holds the queries from this one on."""
        part = replace(self, first_row=row)
        vars(part)["_function"] = self._function  # a compiler cannot trace the loading
        return part

    def on_tensors(self, scores: Any, *indices: Any) -> Any:
        """Maps it over torch tensors. b, h, q_idx and kv_idx broadcast to the scores."""
        function = self._function
        try:
            changed = function(scores, *self._own(*indices))
        except Exception as error:
            raise self._blamed(error) from error
        if changed.ndim != scores.ndim or not changed.is_floating_point():
            raise CaseCodeError(f"score_mod {self} must return one floating-point score; for booleans, use --mask")
        return changed.to(scores.dtype).expand(scores.shape)

    def value_and_slope(self, scores: Any, *indices: Any) -> tuple[Any, Any]:
        """Returns the new scores and their derivatives, as NumPy arrays or torch tensors, like `scores`."""
        import torch

        with torch.inference_mode(False), torch.enable_grad():
            leaf = torch.asarray(scores, copy=True).requires_grad_()
            # The diagnosis asks about queries and keys that a table has no entry for. Flex's indices are int32.
            pairs = zip((torch.asarray(index, copy=True) for index in indices), self.sizes, strict=True)
            # A mod may update its score in place.
            value = self.on_tensors(leaf.clone(), *(index.clamp(0, size - 1).int() for index, size in pairs))
            slope = torch.zeros_like(leaf)
            if value.requires_grad:  # each score has a result of its own, so one pass gives all derivatives
                (slope,) = torch.autograd.grad(value, leaf, torch.ones_like(value))
        return (value.detach(), slope) if torch.is_tensor(scores) else (value.detach().numpy(), slope.numpy())

    @functools.cached_property
    def suits_extreme_scores(self) -> bool:
        """Whether scores far from zero stay about as large. A mod such as `score ** 2` or `log(score + 9)` does not."""
        usual = self._at_the_borders(0.0)
        changes = (abs(self._at_the_borders(sign * _EXTREME_SCORE) - usual)[usual.isfinite()] for sign in (1, -1))
        return all(bool((change <= 2 * _EXTREME_SCORE).all()) for change in changes)

    @functools.cached_property
    def hides_by_score(self) -> bool:
        """Whether it gives -inf for a score of 0 in places where it does not for other scores."""
        others = (self._at_the_borders(sign * score).isfinite() for score in _USUAL_SCORES for sign in (1, -1))
        is_hidden = self._at_the_borders(0.0).isneginf()
        return any(bool((is_hidden & is_shown).any()) for is_shown in others)

    @functools.cached_property
    def saturating_score(self) -> float | None:
        """A score at which the mod has lost half of its slope, as a soft cap or a clamp has. None if there is none."""

        def slope_at(score: float) -> Any:
            return abs(self._at_the_borders(score + 0.5) - self._at_the_borders(score - 0.5))

        usual = slope_at(1.0)
        return next((score for score in _USUAL_SCORES if (slope_at(score) < usual / 2).any()), None)

    @functools.cached_property
    def _function(self) -> MaskMod:
        try:
            import torch

            with torch.no_grad():
                names = vars(load(self.file, True))
        except Exception as error:
            raise self._blamed(error) from error
        if self.name not in names:
            functions = [name for name, value in names.items() if callable(value)]
            raise CaseCodeError(f"score_mod {self}: {unknown('function', self.name, functions)}")
        try:
            inspect.signature(names[self.name]).bind(*_PARAMETERS)
        except TypeError:
            raise CaseCodeError(f"score_mod {self}: {how_to_define(self.name, _PARAMETERS)}") from None
        try:
            return MaskMod(names[self.name], takes_score=True)
        except Exception as error:
            raise self._blamed(error) from error

    def _own(self, b: Any, h: Any, q_idx: Any, kv_idx: Any) -> tuple[Any, ...]:
        return b if self.sizes[0] > 1 else b * 0, h, q_idx + self.first_row if self.first_row else q_idx, kv_idx

    def _at_the_borders(self, score: float) -> Any:
        """Returns the results where at most one index lies strictly inside its range."""
        import torch

        found = []
        for axis, size in enumerate(self.sizes):
            lines = [torch.tensor([0, end - 1]) for end in self.sizes]
            lines[axis] = torch.arange(size)
            indices = [index.int() for index in torch.meshgrid(*lines, indexing="ij")]
            found.append(self.on_tensors(torch.full(indices[0].shape, score), *indices).flatten())
        return torch.cat(found)

    def _blamed(self, error: Exception) -> Exception:
        if isinstance(error, ModuleNotFoundError) and error.name == "torch":
            return Unsupported(f"score_mod {self} needs torch; install it beside attnbench, and for this backend")
        extent = "{} batch elements, {} heads, {} queries and {} keys".format(*self.sizes)
        is_branching = "control flow" in str(error) or ".item()" in str(error)
        advice = "it gets 0-dim tensors, as in Flex" + (", so use torch.where for `if`" if is_branching else "")
        return blamed(f"score_mod {self}", error, extent, advice)
