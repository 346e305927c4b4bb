"""Made-up rows for the tests of `attnbench report`."""

import hashlib

from attnbench.problem.properties import DEFAULTS
from attnbench.results.columns import COLUMNS
from attnbench.results.store import Store
from support import H100

STORED = sorted(path for path in H100.glob("*.csv") if path.stem != "model")  # that holds steps, and not calls
MARKUP = "</script><img src=x onerror=\"document.title='run'\">$\\nope$ `a` |*b*| [c](d) @e --> &amp; {{ 7 * 7 }}"
_CASE = {"batch": 1, "heads": 2, "seq": 128, "head_dim": 64, "dtype": "float16", "mask": "none", "phase": "fwd"}


def row(backend, time=None, **values):
    case = {name: values.get(name, usual) for name, usual in _CASE.items()}
    case |= {"kv_heads": case["heads"], "kv_seq": values.get("kv_seq", case["seq"]), "value_dim": case["head_dim"]}
    made = dict.fromkeys(COLUMNS) | DEFAULTS | case | {"precision": None, "vendor": "nvidia", "seed": 0}
    made |= {"schema": 1, "scenario": "custom", "case_id": "c" + hashlib.sha256(str(case).encode()).hexdigest()[:12]}
    made |= {"backend": backend, "variant": "default", "status": "ok", "scale": case["head_dim"] ** -0.5}
    made |= {"load": "rested", "cache": "cold", "device": "Card A", "started_at": "2026-01-01T00:00:00Z"}
    if time is not None:
        made |= {"time_ms": time, "time_low_ms": time * 0.999, "time_high_ms": time * 1.001, "timer": "cupti"}
    return made | values


def written(path, rows):
    Store(path, rows).write()
    return path
