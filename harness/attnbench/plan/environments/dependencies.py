"""What a plugin says that it needs, as inline script metadata (PEP 723), and whether this interpreter has it."""

import importlib.metadata
import os
import platform
import re
import tomllib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from attnbench.errors import InputError, located, unknown
from attnbench.plan.environments.sources import Sources, read_sources

_KEYS = ("dependencies", "requires-python", "tool")


@dataclass(frozen=True)
class Dependencies:
    requirements: list[Requirement] = field(default_factory=list)
    python: SpecifierSet = field(default_factory=SpecifierSet)
    built_by_hand: bool = False  # it compiles against the installed framework, which can take hours
    tested: list[Requirement] = field(default_factory=list)  # versions to prefer in a new environment
    sources: Sources = field(default_factory=Sources)

    def overridden(self, spellings: list[str]) -> "Dependencies":
        given = list(map(parse_requirement, spellings))
        names = {canonicalize_name(requirement.name) for requirement in given}
        kept = [requirement for requirement in self.requirements if canonicalize_name(requirement.name) not in names]
        sources = self.sources.without(
            {canonicalize_name(requirement.name) for requirement in given if requirement.url}
        )
        return replace(self, requirements=kept + given, sources=sources)

    @property
    def checkouts(self) -> list[Path]:
        """The local folders from which its packages are installed."""
        paths = [str(one["path"]) for own in self.sources.by_package.values() for one in own if "path" in one]
        paths += [unquote(need.url.removeprefix("file://")) for need in self.requirements if need.url]
        return [Path(path) for path in paths if os.path.isdir(path)]  # noqa: PTH112

    @property
    def suits_this_python(self) -> bool:
        return self.python.contains(platform.python_version(), prereleases=True)

    def missing(self) -> list[str]:
        return [str(need) for need, version in self._installed() if version is None or _lacks_an_extra(need)]

    def conflicts(self) -> list[str]:
        found = [] if self.suits_this_python else [f"Python{self.python}, not {platform.python_version()}"]
        return found + [
            f"{requirement}, not the installed {version}"
            for requirement, version in self._installed()
            if version and (requirement.url or not requirement.specifier.contains(version, prereleases=True))
        ]

    def _installed(self) -> list[tuple[Requirement, str | None]]:
        applying = [need for need in self.requirements if _applies(need, "")]
        return [(need, installed_version(need.name)) for need in applying]


def read_dependencies(text: str, path: Path) -> Dependencies:
    lines = [line.rstrip() for line in text.splitlines()]
    if "# /// script" not in lines:
        if near := next((line for line in lines if re.fullmatch(r"\s*#\s*///\s*script", line, re.IGNORECASE)), None):
            raise InputError(f"{path.name}, line {lines.index(near) + 1}: write it exactly as '# /// script'.")
        return Dependencies()
    start = lines.index("# /// script") + 1
    with located(f"{path.name}, block from line {start}"):
        if "# ///" not in lines[start:]:
            raise InputError("it has no end. Close it with the line '# ///'.")
        block = [re.sub("^# ?", "", line) for line in lines[start : lines.index("# ///", start)]]
        try:
            table = tomllib.loads("\n" * start + "\n".join(block))  # so that an error's line is the file's
            python = SpecifierSet(str(table.get("requires-python", "")))
        except (tomllib.TOMLDecodeError, InvalidSpecifier) as error:
            raise InputError(f"{error}. Correct it.") from None
        for key in set(table) - set(_KEYS):
            raise unknown("key", key, _KEYS)
        by_hand = bool(_list_at(table, "tool.uv.no-build-isolation-package"))
        needed, tested = (
            list(map(parse_requirement, _list_at(table, key))) for key in ("dependencies", "tool.attnbench.tested")
        )
        sources = read_sources(_at(table, "tool.uv.sources"), _at(table, "tool.uv.index"), path.parent)
        return Dependencies(needed, python, by_hand, tested, sources)


def _at(table: Any, dotted_key: str) -> Any:
    for key in dotted_key.split("."):
        table = table.get(key, []) if isinstance(table, dict) else []
    return table


def _list_at(table: Any, dotted_key: str) -> list[str]:
    if not isinstance(found := _at(table, dotted_key), list):
        raise InputError(f"{dotted_key} must be a list.")
    return list(map(str, found))


def parse_requirement(spelling: str) -> Requirement:
    try:
        return Requirement(" ".join(spelling.split()))
    except InvalidRequirement:
        raise InputError(f"{spelling!r} is not a requirement. Write it as for pip, such as jax==0.10.1.") from None


def _applies(need: Requirement, extra: str) -> bool:
    try:
        return not need.marker or need.marker.evaluate({"extra": extra})
    except (ValueError, KeyError):
        raise InputError(f"the marker of {need} cannot be evaluated. Correct it.") from None


def _lacks_an_extra(need: Requirement) -> bool:
    parts = map(Requirement, importlib.metadata.requires(need.name) or ()) if need.extras else ()
    return any(_applies(part, extra) and not installed_version(part.name) for part in parts for extra in need.extras)


def installed_version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None
