"""Made-up rows, and a few real ones, for the tests of the commands that read result files."""

import hashlib
import itertools

from attnbench.operators.registry import DEFAULTS
from attnbench.results.columns import COLUMNS
from attnbench.results.store import Store
from support import ROOT

FROZEN = ROOT / "tests/analysis/frozen"  # whole lines of runs on an H100, which are never renewed
MARKUP = "</script><img src=x onerror=\"document.title='run'\">$\\nope$ `a` |*b*| [c](d) @e --> &amp; {{ 7 * 7 }}"
_CASE = {"batch": 1, "heads": 2, "seq": 128, "head_dim": 64, "dtype": "float16", "mask": "none", "phase": "fwd"}


def row(backend, time=None, **values):
    case = {name: values.get(name, usual) for name, usual in _CASE.items()}
    case |= {"kv_heads": case["heads"], "kv_seq": values.get("kv_seq", case["seq"]), "value_dim": case["head_dim"]}
    made = dict.fromkeys(COLUMNS) | DEFAULTS | case | {"precision": None, "vendor": "nvidia", "seed": 0}
    made |= {"schema": 1, "scenario": "custom", "case_id": "c" + hashlib.sha256(str(case).encode()).hexdigest()[:12]}
    made |= {"backend": backend, "variant": "default", "status": "ok", "scale": case["head_dim"] ** -0.5}
    made |= {"load": "rested", "cache": "cold", "device": "GPU A", "started_at": "2026-01-01T00:00:00Z"}
    if time is not None:
        made |= {"time_ms": time, "time_low_ms": time * 0.999, "time_high_ms": time * 1.001, "timer": "cupti"}
    return made | values


def ran(backend, kernel_ms, around_ms=0.0, kernel="cudnn", **values):
    """A row that ran a kernel whose name is long enough to identify it, after a memset."""
    kernels = {"kernels": f"memset | {kernel}_{'x' * 60}", "kernel_ms": f"{around_ms} | {kernel_ms}"}
    return row(backend, kernel_ms + around_ms, **kernels | values)


def default_like():
    """The 24 cases of the default scenario. Three backends share the winning kernel at 1k, and nothing else ties."""
    rows = []
    for seq, head_dim, dtype, mask in itertools.product(
        (1024, 4096, 8192), (64, 128), ("bfloat16", "float16"), ("none", "causal")
    ):
        case = {"seq": seq, "head_dim": head_dim, "dtype": dtype, "mask": mask, "framework": "torch"}
        ms = seq * head_dim / 600_000
        rows += [ran(name, ms, **case) for name in ("cudnn", "torch-sdpa", "torch-sdpa-cudnn")]
        rows += [ran("jax-cudnn", ms, ms / 10, **case | {"framework": "jax"})]
        slowdowns = {"flash-attn-4": 1.2 if seq == 1024 else 0.9, "torch-flex": 1.5, "torch-naive": 3}
        rows += [ran(name, ms * slowdown, kernel=name, **case) for name, slowdown in slowdowns.items()]
    return rows


def written(path, rows):
    Store(path, rows).write()
    return path
