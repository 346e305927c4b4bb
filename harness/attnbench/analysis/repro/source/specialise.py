"""The steps, in order."""

import ast
import builtins
import copy
import warnings
from dataclasses import dataclass

from attnbench.analysis.repro.source import harness
from attnbench.analysis.repro.source.bundle import Bundle
from attnbench.analysis.repro.source.folding import fold, fold_tables
from attnbench.analysis.repro.source.propagation import propagate
from attnbench.analysis.repro.source.pruning import prune, prune_imports, strip_annotations
from attnbench.analysis.repro.source.returns import is_one_function
from attnbench.analysis.repro.source.syntax import Unsure, assignment, bindings, calls_of, is_name, literal, load, reads
from attnbench.analysis.repro.source.values import mark
from attnbench.analysis.repro.subject import Subject
from attnbench.problem.masks.custom import Custom

_ENTRY = "the entry"  # no name of the plugin's has a space


@dataclass
class Specialised:
    module: ast.Module
    entry: str  # the expression that makes the function under test
    has_backward: bool
    may_be_pair: bool
    needs_case: bool
    is_split: bool
    stand_ins: set[str]


def specialise(subject: Subject) -> Specialised:
    bundle, case = Bundle(subject.import_path), subject.case
    names = bundle.add(subject.plugin, subject.plugin)
    has_backward = "backward" in names and case.needs_gradients
    kept = {"backward"} if has_backward else set()
    if isinstance(case.mask, Custom):
        bundle.add(subject.mask_file, subject.mask_file)
        kept.add(case.mask.function)
    module = bundle.module
    once_used = set(reads(module))
    is_split = "prepare" in names and harness.strip_split(module, case, subject.layout)
    cases = subject.parts if is_split else (case,)
    call = ast.Call(load("prepare"), [mark(load("case"), cases)], keywords(subject))
    module.body.append(assignment(_ENTRY, call if "prepare" in names else load("run")))
    # These are called by the script too, so their parameters must stay.
    module.body.append(assignment(_ENTRY, ast.Tuple([load(name) for name in sorted(kept)], ast.Load())))
    strip_annotations(module)
    harness.answer_calls(module, subject.device, subject.accepted)
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
        _shorten(module, once_used)
        lean = None if is_split else _without_case(module, once_used)
    module = lean or module
    prune_imports(module, subject.framework, once_used)
    stand_ins = harness.name_stand_ins(module)
    entry = _entry(module)
    del module.body[-2:]
    _require_defined(module, entry, stand_ins)
    may_be_pair = "prepare" in names and not is_one_function(entry, module, module)
    return Specialised(module, ast.unparse(entry), has_backward, may_be_pair, lean is None, is_split, stand_ins)


def keywords(subject: Subject) -> list[ast.keyword]:
    if all(map(is_name, subject.options)):
        return [ast.keyword(name, literal(value)) for name, value in subject.options.items()]
    return [ast.keyword(None, literal(subject.options))]


def _shorten(module: ast.Module, once_used: set[str]) -> None:
    before = None
    while before != (before := _state(module)):
        propagate(module)
        fold(module)
        fold_tables(module)
        prune(module, {_ENTRY}, once_used)


def _state(module: ast.Module) -> tuple[str, int]:
    return ast.dump(module), sum("known" in vars(node) for node in ast.walk(module))


def _without_case(module: ast.Module, once_used: set[str]) -> ast.Module | None:
    """If a few small functions can do all that the case is still needed for."""
    module = copy.deepcopy(module)
    harness.use_bare_helpers(module)
    _shorten(module, once_used)
    trial = copy.deepcopy(module)
    stand_ins = harness.name_stand_ins(trial)
    helpers = stand_ins & set(harness.CASE_HELPERS)
    bare_calls = [call for name in helpers for call in calls_of(trial, name) if not (call.args or call.keywords)]
    all_bare = len(bare_calls) == sum(reads(trial)[name] for name in helpers)
    needs_more = reads(_entry(module))["case"] or stand_ins & {"Case", "Mask", "split_at_stop_gradient"}
    return module if all_bare and not needs_more else None


def _entry(module: ast.Module) -> ast.expr:
    match module.body[-2:]:
        case [ast.Assign([ast.Name(name)], value), _] if name == _ENTRY:
            return value
    raise Unsure("it raises as it is loaded")


def _require_defined(module: ast.Module, entry: ast.expr, stand_ins: set[str]) -> None:
    known = {*bindings(module, entry), *vars(builtins), *stand_ins, "case", "visible"}
    if missing := reads(module, entry).keys() - known:
        raise Unsure(f"it may read {min(missing)} before that is set")
