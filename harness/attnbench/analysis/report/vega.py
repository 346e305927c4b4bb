"""Vega, as vl-convert ships it: a script for the page, and a renderer for images."""

import contextlib
import functools
import hashlib
import resource
import subprocess
import sys

import vl_convert

from attnbench.analysis.report.charts.parts import Spec
from attnbench.errors import InputError
from attnbench.paths import cache_folder
from attnbench.results.store import SaveError, save

# Given a snippet of our own, vl-convert only joins the libraries' sources. Without one, it starts V8.
_SNIPPET = "window.vegaEmbed = vegaEmbed;"
_TRIAL = (
    "import resource, vl_convert; resource.setrlimit(resource.RLIMIT_CORE, (0, 0));"
    "vl_convert.vegalite_to_svg({'mark': 'point', 'data': {'values': []}})"
)


def page_script() -> str:
    """Joining it takes seconds, so it is cached with its digest. A cache that is damaged or read-only is ignored."""
    path = cache_folder("report") / f"vega-{_digest(vl_convert.__version__ + _SNIPPET)[:16]}.js"  # type: ignore[attr-defined]
    with contextlib.suppress(OSError, ValueError):
        digest, _, script = path.read_bytes().decode().partition("\n")
        if digest == _digest(script):
            return script
    script = _joined()
    with contextlib.suppress(SaveError):
        save(path, f"{_digest(script)}\n{script}".encode())
    return script


def images(spec: Spec) -> dict[str, bytes]:
    """Returns the chart as `png` and as `svg`."""
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    if limit != resource.RLIM_INFINITY and not _renderer_starts():
        raise InputError(
            f"a PNG or SVG cannot be drawn under `ulimit -v {limit // 1024}`, because its renderer reserves tens of "
            "GiB of address space. Nothing was written. Raise the limit, run this on another machine, or ask only "
            "for --out FILE.html, which has the same charts."
        )
    svg = vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
    return {"png": vl_convert.svg_to_png(svg, scale=1.5), "svg": svg.encode()}


@functools.cache
def _joined() -> str:
    return vl_convert.javascript_bundle(_SNIPPET)


@functools.cache
def _renderer_starts() -> bool:
    """V8 aborts the process in which it cannot start, so another process tries first."""
    return subprocess.run([sys.executable, "-P", "-c", _TRIAL], capture_output=True, check=False).returncode == 0


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
