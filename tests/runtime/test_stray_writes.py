"""Kernels that give the right result, and write where they should not."""

import pytest
import torch

from attnbench.runtime.devices import open_runtime
from support import Sandbox

PAGED = """
    import attnbench
    LAYOUT, FEATURES = "BSHD", ("ragged", "paged")
    def prepare(case, bug="none"):
        calls, (first, *_) = iter(range(10**9)), case.page_table
        def run(q, k, v):
            if stores:
                k, (v, scales) = k.swapaxes(1, 2), v
            out = np.empty_like(q)
            for n, (pages, length) in enumerate(zip(case.page_table, case.kv_lens)):
                keys, values = (x[list(pages)].reshape(1, -1, *x.shape[2:])[:, :length].swapaxes(1, 2) for x in (k, v))
                out[0, n] = attention(q[:, n, :, None], keys, values)[0, :, 0]
            call = next(calls)
            if bug in ("first_page", "stored_page"):
                v[0] = 0
            if bug == "last_page" or (bug in ("timed", "stored_timed") and call == 3):
                k[-1, -1, -1, -1] *= -1
            if bug == "tail":
                k[first[-1], 4:] = 0
            if bug == "own_key":
                k[first[0], 0] = 0
            if bug == "stored_scales":
                scales[0] = 2
            return out
        stores = bug.startswith("stored")
        def store(k, v):
            return k.swapaxes(1, 2).copy(), (v.copy(), np.ones(3, "f4"))
        return attnbench.Kernel(run, store=store if stores else None)
"""
DENSE = """
    import ctypes
    is_new = True
    def prepare(case, bug="none"):
        def run(q, k, v):
            global is_new
            out = attention(q, k[:, :, :5], v[:, :, :5])
            if bug == "margin":  # one element past the first row
                ctypes.memset(v.ctypes.data + v.shape[-1] * v.strides[-1] - 4 * (v.strides[-1] > 4), 0, 4)
            if bug == "hidden_key":
                k[:, :, 5:] = 0
            if bug == "once" and is_new:
                is_new, v[:, :, -1] = False, 0
            return out
        return run
"""
NOT_OWNED = "it writes to memory that it does not own: "
IN_STORED = "it writes to the KV cache that its store returned"
PAGED_BUGS = {
    "first_page": NOT_OWNED + "page 0 of v, which belongs to no request",
    "last_page": NOT_OWNED + "page 10 of k, which belongs to no request",
    "timed": NOT_OWNED + "page 10 of k, which belongs to no request",
    "tail": NOT_OWNED + "slot 4 of page",
    "own_key": "it changes its inputs (k)",
    "stored_page": IN_STORED + " (v)",
    "stored_scales": IN_STORED + " (v)",
    "stored_timed": IN_STORED + " (k)",
}


@pytest.fixture(scope="module")
def paged(tmp_path_factory):
    box = Sandbox(tmp_path_factory.mktemp("paged"))
    case = ("--requests=3q1s20-50", "--page-size=16", "--heads=2", "--head-dim=16")
    bugs = ",".join(["none", "stored", *PAGED_BUGS])
    return box.compare(*box.plugin("paged", PAGED), *case, f"--option=bug={bugs}").table.set_index("variant")


@pytest.mark.slow
def test_a_kernel_that_only_reads_its_cache_is_timed(paged):
    assert paged.status[["bug=none", "bug=stored"]].to_list() == ["ok", "ok"]


@pytest.mark.slow
@pytest.mark.parametrize("bug", PAGED_BUGS)
def test_a_write_into_the_pool_is_wrong_and_is_located(paged, bug):
    row = paged.loc[f"bug={bug}"]
    assert (row.status, row.isna().time_ms) == ("wrong", True)
    assert row.reason.startswith(PAGED_BUGS[bug])


def test_a_write_into_a_margin_or_a_hidden_key_is_wrong(box):
    case = ("--heads=2", "--seq=8", "--head-dim=8", "--mask=padding:5", "--memory-layout=sliced,unaligned,strided")
    table = box.compare(*box.plugin("dense", DENSE), *case, "--option=bug=margin,hidden_key,once").table
    reasons = table.groupby("variant").reason.agg(lambda reasons: sorted(reasons.fillna("")))
    assert reasons["bug=margin"] == [NOT_OWNED + "the margin of v, which is a view of a larger array"] * 3
    assert reasons["bug=hidden_key"] == ["it changes its inputs (k); work on a copy"] * 3
    assert "it changes its inputs (v); work on a copy" in reasons["bug=once"]  # in each worker's first call


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("start", "size"), [(0, 4), (1, 7), (4, 1028), (2, 1026), (16, 3 << 20)])
def test_a_checksum_follows_each_byte_of_its_span_and_no_other(device, start, size):
    data = (torch.arange(start + size + 8) % 251).to(device, torch.uint8)
    runtime = open_runtime(device)

    def checksum(of):
        runtime.synchronize()
        first, again = runtime.checksums([(of.data_ptr() + start, size)] * 2)
        assert first == again
        return first

    before = checksum(data)
    for place in {max(0, start - 1), start, start + size // 2, start + size - 1, start + size}:
        changed = data.clone()
        changed[place] ^= 0x80
        assert (checksum(changed) != before) == (start <= place < start + size)
    swapped = data.clone()
    swapped[start : start + size] = data[start : start + size].roll(4 if size > 4 else 1)
    assert checksum(swapped) != before


@pytest.mark.gpu
@pytest.mark.parametrize("launch", ["eager", "graph"])
def test_a_write_to_a_spare_page_is_found_on_a_gpu(box, launch):
    box.run("new", "right", "--paged")
    source = (box.folder / "right.py").read_text().replace("results = []", "results = []; v[:, 0] = 0")
    box.write("stored.py", source)
    box.write("in_place.py", source.replace(".contiguous()", ""))
    case = ("--requests=3q1s20-50", "--page-size=16", "--kv-dtype=none", f"--launch={launch}")
    backends = (f"--backend={name}.py" for name in ("right", "stored", "in_place"))
    rows = box.compare(*backends, *case, device="cuda").rows
    assert rows.status["right"] == "ok"
    assert rows.reason["stored"].startswith(IN_STORED)
    assert rows.reason["in_place"].startswith(PAGED_BUGS["first_page"])
