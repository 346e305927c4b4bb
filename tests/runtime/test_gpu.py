"""What only a GPU can show. Each run starts several CUDA processes, so each test asks much of one run."""

import os
import signal
import subprocess
import sys

import pytest

from attnbench.runtime.devices import find_device
from support import SMALL, wait_until

pytestmark = pytest.mark.gpu

TORCH = """
    import torch
    FRAMEWORK, LAYOUT = "torch", "BHSD"
    attention = run = torch.nn.functional.scaled_dot_product_attention
"""
PLUGINS = {
    "plain": "",
    "illegal": """
        def run(q, k, v):
            if q.shape[2] == 2048:
                wild = {"shape": (1 << 20,), "typestr": "<f4", "data": (q.data_ptr(), False), "version": 2}
                torch.as_tensor(type("Wild", (), {"__cuda_array_interface__": wild | {"strides": (1 << 30,)}})()).sum()
            return attention(q, k, v)
    """,
    "greedy": """
        def run(q, k, v):
            torch.empty((q.shape[2] == 2048) << 40, device="cuda")
            return attention(q, k, v)
    """,
    "side-stream": """
        side = torch.cuda.Stream()
        def run(q, k, v):
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                return attention(q, k, v)
    """,
    "on-the-host": """
        def run(q, k, v):
            return attention(*(x.cpu().float() for x in (q, k, v))).to(q.dtype).cuda()
    """,
    "own-stack": """
        import ctypes
        cuda, size = ctypes.CDLL("libcuda.so.1"), ctypes.c_size_t(2048)
        torch.ones(1, device="cuda")
        cuda.cuCtxSetLimit(0, size)
        def run(q, k, v):
            assert not cuda.cuCtxGetLimit(ctypes.byref(size), 0) and size.value == 2048
            return attention(q, k, v)
    """,
    "alternating": """
        calls = iter(range(10**9))
        def run(q, k, v):
            return attention(q, k, v) * 1 if next(calls) % 2 else attention(q, k, v)
    """,
}


def test_faults_on_the_gpu_cost_one_row_and_no_work_hides_from_the_clock(box):
    backends = [box.plugin(name, source, base=TORCH) for name, source in PLUGINS.items()]
    arguments = ("--heads", "4", "--seq", "2048,1024", "--backend", "jax-cudnn")
    table = box.compare(*sum(backends, ()), *box.plugin("in-numpy"), *arguments, device="cuda").table
    first, second = (table[table.seq == seq].set_index("backend") for seq in (2048, 1024))
    assert first.status[["illegal", "greedy", "in-numpy"]].to_list() == ["error", "oom", "unsupported"], first.reason
    assert "CUDA error" in first.reason["illegal"]  # which one depends on where the wild addresses land
    assert (second.drop("in-numpy").status == "ok").all(), second.reason
    assert second.timer[["plain", "jax-cudnn", "on-the-host"]].to_list() == ["cupti", "cupti", "host"]
    assert second.kernels["side-stream"] == second.kernels["plain"]
    assert "no device work" in second.warnings["on-the-host"]
    assert "kernels differ" in second.warnings["alternating"]
    assert "GPU in use" not in str(table.warnings.to_list())
    output_mib = 4 * 1024 * 64 * 2 / 2**20
    assert second.peak_mem_mib[["plain", "jax-cudnn"]].between(output_mib, 1.2 * output_mib).all()


def test_a_suspended_worker_returns_its_threads_stacks(box):
    script = """
        import torch
        from attnbench.runtime.devices import open_runtime
        runtime, gpu = open_runtime("cuda"), torch.cuda.get_device_properties(0)
        before = torch.cuda.mem_get_info()[0]
        runtime.suspend()
        threads = gpu.multi_processor_count * gpu.max_threads_per_multi_processor
        assert torch.cuda.mem_get_info()[0] - before > 0.9 * 1024 * threads
    """
    subprocess.run([sys.executable, box.write("worker.py", script)], cwd=box.folder, env=box.env, check=True)


def test_a_flush_also_evicts_what_a_kernel_asked_the_cache_to_keep(box):
    script = """
        from statistics import median
        import torch, triton, triton.language as tl
        from attnbench.runtime.devices import open_runtime

        @triton.jit
        def chase(links, last, POLICY: tl.constexpr):
            place = 0
            for _ in range(2048):
                place = tl.load(links + place, eviction_policy=POLICY)
            tl.store(last, place)

        def time_ms(policy, flush):
            links = torch.arange(256, 256 * 2049, dtype=torch.int32, device="cuda")
            last, times = links[:1].clone(), []
            for _ in range(6):
                if flush:
                    runtime.flush_cache()
                runtime.synchronize()
                with timer.recording() as samples:
                    timer.begin()
                    chase[(1,)](links, last, policy, num_warps=1)
                    runtime.synchronize()
                    timer.end()
                times.append(samples[0].milliseconds)
            return median(times[1:])

        runtime = open_runtime("cuda")
        timer, _ = runtime.timer()
        warm, cold, hinted = time_ms("", False), time_ms("", True), time_ms("evict_last", True)
        assert abs(hinted - cold) < (cold - warm) / 4  # each load waits for the last, so a miss shows in full
    """
    subprocess.run([sys.executable, box.write("worker.py", script)], cwd=box.folder, env=box.env, check=True)


def test_a_stranger_on_the_gpu_is_noticed_and_the_host_clock_stands_in_for_cupti(box):
    box.write("no-cupti/cupti/__init__.py", "raise ImportError('not installed')")
    hold = "from attnbench.runtime.devices import open_runtime; open_runtime('cuda'); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold], env=box.env, **pipes) as stranger:
        stranger.stdout.readline()
        backends = (*box.plugin("traced", base=TORCH), *box.plugin("untraced", base=TORCH))
        options = ("--import-path", "untraced=no-cupti", "--load", "sustained")
        rows = box.compare(*backends, *SMALL, *options, device="cuda").rows
        stranger.kill()
    assert rows.timer.to_dict() == {"traced": "cupti", "untraced": "host"}
    assert set(zip(rows.load, rows.cache, strict=True)) == {("sustained", "warm")}
    assert "install the cupti-python" in rows.warnings["untraced"]
    assert "GPU in use" in rows.warnings["traced"]


def test_kill_9_leaves_nothing_on_the_gpu(box):
    source = """
        def run(q, k, v):
            open("hanging", "w").close()
            while True:
                attention(q, k, v)
    """
    gpu = find_device("cuda")
    before = gpu.process_count()
    with box.start("compare", *box.plugin("busy", source, base=TORCH), *SMALL) as coordinator:
        wait_until((box.folder / "hanging").exists)
        assert gpu.process_count() > before
        os.kill(coordinator.pid, signal.SIGKILL)
    wait_until(lambda: gpu.process_count() == before)


def test_a_triton_kernel_from_a_notebook_cell_runs_in_its_worker(box):
    cell = """
import attnbench, torch, triton, triton.language as tl

@triton.jit
def halved(x):
    return x * 0.5

@triton.jit
def halve(x, SIZE: tl.constexpr):
    place = x + tl.program_id(0) * SIZE + tl.arange(0, SIZE)
    tl.store(place, halved(tl.load(place)))

def mine(q, k, v):
    out = torch.nn.functional.scaled_dot_product_attention(q, k, v * 2).contiguous()
    halve[(out.numel() // 64,)](out, 64)
    return out

row = attnbench.compare(mine, seq=128, device="cuda").iloc[0]
assert row.status == "ok" and "halve" in row.kernels, row.reason
"""
    # As a notebook does it: the source is in linecache, and in no file.
    script = "import linecache, sys; s = sys.argv[1]; linecache.cache['<cell>'] = (0, None, s.splitlines(True), '')"
    script += "; exec(compile(s, '<cell>', 'exec'))"
    subprocess.run([sys.executable, "-c", script, cell], cwd=box.folder, env=box.env, check=True)
