"""`attnbench.Kernel`, and the launch of a call, in real workers."""

import pandas as pd

import attnbench

PAGED = """
import time
import numpy as np
import attnbench

FRAMEWORK = "numpy"
LAYOUT = "BSHD"
FEATURES = ("ragged", "paged", "fp8_kv")
kept = []

def prepare(case, bug=None):
    slots, own = [], []

    def plan():
        time.sleep(0.02)
        pages = [np.array(row)[:, None] * case.page_size + np.arange(case.page_size) for row in case.page_table]
        slots[:] = [row.ravel()[:length] for row, length in zip(pages, case.kv_lens)]

    def store(k, v):
        time.sleep(0.02)
        if bug == "dequantises":
            return k.astype("float32"), v.astype("float32")
        if bug == "repeats":
            return k.repeat(case.group, 2), v.repeat(case.group, 2)
        return None if bug == "no pair" else (k.transpose(2, 0, 1, 3).copy(), v.transpose(2, 0, 1, 3).copy())

    def run(q, k, v):
        if bug in ("keeps", "keeps for good"):
            memory = own if bug == "keeps" else kept
            memory.append((k, v))
            k, v = memory[0]
        rows = []
        for query, used in zip(q[0], slots):
            keys, values = (x.reshape(len(x), -1, x.shape[-1])[:, used].astype("float32") for x in (k, v))
            scores = keys.repeat(case.group, 0) @ query[..., None] * (case.scale * case.k_scale)
            weights = np.exp(scores - scores.max(1, keepdims=True))
            rows.append((weights * values.repeat(case.group, 0)).sum(1) / weights.sum(1) * case.v_scale)
        return np.stack(rows)[None].astype(q.dtype)

    return attnbench.Kernel(run, store=store, plan=plan)
"""
CASE = ("--requests=q1s40_q1s16_q1", "--page-size=16", "--heads=4", "--kv-heads=2", "--head-dim=8", "--kv-dtype=fp8")


def test_store_is_free_but_may_do_no_work_and_plan_has_a_time_of_its_own(box):
    bugs = "--option=bug=none,keeps,keeps for good,dequantises,repeats,no pair"
    table = box.compare(*box.plugin("paged", base=PAGED), *CASE, bugs).table
    rows = table.set_index(table.variant.str.removeprefix("bug=").str.strip('"'))
    right = rows[rows.status == "ok"].squeeze()
    assert right.plan_ms >= 20 > right.time_ms
    assert (right.batch, right.seq, right.kv_seq, right["mask"], right.launch) == (3, 1, 40, "causal", "eager")
    assert right.flops == 4 * 57 * 2 * (8 + 8)
    assert rows.reason["keeps"].startswith("K/V kept from an earlier call")
    assert rows.reason["keeps for good"].startswith("K/V kept from an earlier call")
    assert rows.reason["dequantises"].startswith("store turns float8_e4m3fn into float32")
    assert rows.reason["repeats"].startswith("store repeats the key/value heads")
    assert rows.reason["no pair"].startswith("store must return a pair")


def test_store_cannot_gather_the_pages(box):
    source = """
        import attnbench
        LAYOUT, FEATURES = "BSHD", ("ragged", "paged")
        def prepare(case, where="run"):
            pages, kept = np.ravel(case.page_table), [np.ones((8, 4, 1, 8), "f4")] * 2
            def store(k, v):
                kept[:] = k[pages], v[pages]
                return kept if where == "result" else (k, v)
            def run(q, k, v):
                k, v = {"run": lambda: (k[pages], v[pages]), "result": lambda: (k, v), "closure": lambda: kept}[where]()
                return attention(q.reshape(2, 1, 1, 8), *(x.reshape(2, 1, 16, 8) for x in (k, v))).reshape(q.shape)
            return attnbench.Kernel(run, store=store)
    """
    case = ("--requests=2q1s16", "--page-size=4", "--heads=1", "--head-dim=8")
    table = box.compare(*box.plugin("paged", source), *case, "--option=where=run,result,closure").table
    assert table.set_index("variant").status.to_dict() == {
        "where=run": "ok",
        "where=result": "wrong",
        "where=closure": "wrong",
    }


def test_a_graph_is_another_row_and_needs_a_device_that_has_graphs(box):
    options = (*box.plugin("plain"), "--seq=8", "--head-dim=8")
    box.compare(*options)
    table = box.compare(*options, "--launch=graph", "--resume").table
    assert table[["launch", "status"]].values.tolist() == [["eager", "ok"], ["graph", "unsupported"]]
    assert "no graphs on cpu; use --launch eager" in table.reason[1]
    assert "Choose from: eager, graph" in box.compare(*options, "--launch=fast", out="other.csv").err

    older = table[:1].drop(columns=["launch", "plan_ms", "mean_error"])
    older.to_csv(box.folder / "older.csv", index=False)
    older.assign(launch="spring 2027").to_csv(box.folder / "noted.csv", index=False)
    both = pd.concat([attnbench.load(box.folder / name) for name in ("older.csv", "noted.csv")])
    assert both.launch.to_list() == ["eager", "eager"]
    assert both.filter(like="launch (column").squeeze(axis=1).to_list()[1] == "spring 2027"


def test_a_plugin_that_names_no_new_feature_is_unsupported(box):
    scenario = 'cases = [{ requests = "q8" }, { page_size = 4, seq = 8 }, { dtype = "fp8", seq = 8 }]'
    table = box.compare(box.write("s.toml", scenario), *box.plugin("plain")).table
    assert table.reason.to_list() == [f"plugin limit: its FEATURES lack {name}" for name in ("ragged", "paged", "fp8")]
