"""The standalone script of a row."""

import ast
import itertools
import re
import symtable
from pathlib import Path
from typing import Any

import jinja2

from attnbench.analysis.repro import layout, stand_ins
from attnbench.analysis.repro.formula import formula
from attnbench.analysis.repro.header import header
from attnbench.analysis.repro.source.bundle import meanings
from attnbench.analysis.repro.source.files import with_neighbours
from attnbench.analysis.repro.source.harness import STAND_INS
from attnbench.analysis.repro.source.specialise import Specialised, keywords, specialise
from attnbench.analysis.repro.source.syntax import Unsure, load
from attnbench.analysis.repro.subject import Subject
from attnbench.problem.dtypes import DTYPES, TF32
from attnbench.problem.masks import loading, mask_mod
from attnbench.problem.masks.custom import Custom
from attnbench.problem.properties import default_scale
from attnbench.problem.storage import input_layout
from attnbench.problem.tensors import bhsd_shape, input_names, output_names

_MOST_SCORES = 2**25  # in the float64 reference: a few seconds on a CPU
_FEWEST_ROWS = 4
_ROUND_MS = 20

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters |= {"repr": repr, "quoted_source": layout.quoted_source}
_TEMPLATES.globals |= {"case_arguments": stand_ins.case_arguments, "part_arguments": stand_ins.part_arguments}


def short_script(subject: Subject) -> str:
    """With the plugin cut down to the row's case. Raises `Unsure`."""
    if subject.package:
        raise Unsure("it is part of a package")
    if _needs_loader(subject):
        raise Unsure("its mask may use a library")
    try:
        plugin = specialise(subject)
        _require_no_clash(plugin, _render(subject, plugin, files={}, code="", entry="None"), subject)
        body = sorted(plugin.module.body, key=lambda node: getattr(node, "module", "") != "__future__")
        imports = list(itertools.takewhile(lambda node: isinstance(node, ast.Import | ast.ImportFrom), body))
        script = _render(subject, plugin, imports, files={}, code=layout.statements(body[len(imports) :]))
        compile(script, "the script", "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise Unsure(f"its shortened source would not compile ({error})") from None
    return script


def whole_script(subject: Subject) -> str:
    """With the plugin's files as they are, and a stand-in for all of attnbench."""
    files = _carried(subject.plugin, subject.sources, "plugin", "_plugin_under_test" if subject.package else "_plugin")
    if isinstance(subject.case.mask, Custom):
        sources = with_neighbours(subject.mask_file, subject.import_path)
        files |= _carried(subject.mask_file, sources, "mask", "_mask")
    if _needs_loader(subject):
        for path in (Path(loading.__file__), Path(mask_mod.__file__)):
            files[f"mask/_{path.name}"] = path.read_text("utf-8")
    call = ast.unparse(ast.Call(load("plugin.prepare"), [load("case")], keywords(subject)))
    entry = f'{call} if hasattr(plugin, "prepare") else plugin.run'
    return _render(
        subject, Specialised(ast.Module([], []), entry, False, True, True, False, set(STAND_INS)), files=files, code=""
    )


def _needs_loader(subject: Subject) -> bool:
    """Whether the script must run the mask's file as a worker does: seeded, and perhaps through torch."""
    return isinstance(subject.case.mask, Custom) and not subject.case.mask._source.is_plain


def _carried(main: Path, sources: dict[Path, str], role: str, module: str) -> dict[str, str]:
    """The main file gets a private name, so that `tokamax.py` can import `tokamax`."""
    names = {path: f"{module}.py" if path == main else path.relative_to(main.parent) for path in sources}
    return {f"{role}/{names[path]}": source for path, source in sources.items()}


def _render(subject: Subject, plugin: Specialised, imports: list[ast.stmt] | None = None, **more: Any) -> str:
    context = _context(subject) | {"plugin": plugin, "entry": plugin.entry} | more
    context["mentions"] = ast.unparse(plugin.module) + plugin.entry
    own, _, body = _TEMPLATES.get_template("script.jinja").render(context).partition("\n\n\n")
    ahead = layout.import_block([*ast.parse(own).body, *(imports or [])])
    gap = "\n\n\n" if body.lstrip().startswith(("def ", "class ", "@")) else "\n\n"
    return layout.wrapped(f"{header(subject)}\n\n{ahead}{gap}{body.strip()}\n")


def _context(subject: Subject) -> dict[str, Any]:
    case = subject.case
    calls = round(_ROUND_MS / time) if (time := subject.row["time_ms"] or 0) > 1e-6 else 0
    return {
        "subject": subject,
        "case": case,
        "is_wrong": subject.row["status"] == "wrong",
        "seed": abs(subject.row["seed"] or 0),
        "formula": None if isinstance(case.mask, Custom) else formula(case.mask),
        "needs_loader": _needs_loader(subject),
        "storage": input_layout(case, subject.layout),
        "shapes": {name: bhsd_shape(case, name) for name in (*input_names(case), "out")},
        "inputs": ", ".join(input_names(case)),
        "outputs": output_names(case),
        "gain": case.logit_gain * default_scale(case.head_dim) / case.scale,
        "epsilon": (TF32 if case.precision == "tf32" else DTYPES[case.dtype]).epsilon,
        "checked_rows": min(case.seq, max(_FEWEST_ROWS, _MOST_SCORES // (case.batch * case.heads * case.kv_seq))),
        "blamed_rows": _blamed_rows(subject),
        "calls": max(2, min(calls, 8 if case.phase == "bwd" else 100)),  # in bwd, each holds a forward pass's memory
    }


def _blamed_rows(subject: Subject) -> list[int]:
    """Those that a reason names, which a sample of the rows must not miss."""
    places = re.findall(r"\brows? (\d{1,9}(?:(?:-|, | and )\d{1,9})*)", subject.row["reason"] or "")
    numbers = {int(number) for number in re.findall(r"\d+", " ".join(places))}
    return sorted(number for number in numbers if number < subject.case.seq)


def _require_no_clash(plugin: Specialised, frame: str, subject: Subject) -> None:
    """Between the plugin's global names and those of the script around it."""
    theirs = {name: what for node in plugin.module.body for name, what in meanings(node, "plugin").items()}
    ours = {name: what for node in ast.parse(frame).body for name, what in meanings(node, "script").items()}
    tables = [symtable.symtable(frame, "the script", "exec")]
    for table in tables:
        tables += table.get_children()
    used = {symbol.get_name() for table in tables for symbol in table.get_symbols() if symbol.is_global()}
    meant = {"backward"} if plugin.has_backward else set()
    meant |= {subject.case.mask.function} if isinstance(subject.case.mask, Custom) else set()
    for name in sorted(theirs.keys() & (used | ours.keys())):
        if ours.get(name) != theirs[name] and (name in ours or name not in meant):
            raise Unsure(f"the script needs the name {name} for itself")
