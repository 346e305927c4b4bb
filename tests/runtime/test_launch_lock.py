"""Workers that compile side by side take turns on the GPU."""

import subprocess
import sys

import pytest

PRELUDE = """
    import fcntl
    from attnbench.runtime.devices import open_runtime
    from attnbench.runtime.frameworks import open_framework
    from support import wait_until

    def is_free():
        with open("lock", "a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
        return True
"""
# It stands in for CUPTI on a CPU.
CUPTI = """
    import enum
    driver_api_trace_cbid = enum.IntEnum("Calls", "cuLaunchKernel cuEventRecord cuCtxSynchronize")
    CallbackDomain = enum.Enum("Domain", "DRIVER_API")
    reported = set()
    def subscribe(callback, data):
        return 1
    def enable_callback(enabled, subscriber, domain, call):
        (reported.add if enabled else reported.discard)(driver_api_trace_cbid(call).name)
"""


def run(box, source, **variables):
    box.write("worker.py", PRELUDE, source)
    done = subprocess.run(
        [sys.executable, "worker.py"], cwd=box.folder, env=box.env | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.gpu
def test_a_tuner_keeps_the_gpu_through_its_measurements_and_a_compiler_gives_it_up(box):
    source = """
        import torch
        x, runtime = torch.ones(1 << 20, device="cuda").mul_(1), open_runtime("cuda")
        with runtime.launch_lock("lock", lambda waiting: None):
            assert is_free()
            for _ in range(1000):
                x.mul_(1)
                torch.cuda.synchronize()
                assert not is_free()
            wait_until(is_free)
            scratch = torch.empty(1 << 30, device="cuda")
            wait_until(is_free)
    """
    run(box, source)


@pytest.mark.gpu
def test_no_callback_delays_the_launches_that_a_tuner_times_and_the_timer_works_afterwards(box):
    source = """
        import time, torch, triton
        x, runtime = torch.ones(1 << 20, device="cuda").mul_(1), open_runtime("cuda")
        timer, _ = runtime.timer()

        def candidate():
            before = runtime._launch_lock._last_use
            x.mul_(1)
            reported.append(runtime._launch_lock._last_use != before)
            if len(reported) == 3:
                time.sleep(0.1)
                assert not is_free()

        with runtime.launch_lock("lock", lambda waiting: None):
            from torch._inductor.runtime.benchmarking import InductorBenchmarker
            for measure in (triton.testing.do_bench, InductorBenchmarker().benchmark_gpu):
                reported = []
                assert measure(candidate) > 0
                assert reported[0] and len(reported) > 5 and not any(reported[1:])
                wait_until(is_free)
        with timer.recording() as samples:
            timer.begin()
            x.mul_(1)
            timer.end()
        assert timer.name == "cupti" and len(samples[0].kernels) == 1
    """
    run(box, source)


@pytest.mark.gpu
def test_a_quiet_worker_returns_its_pool_with_the_lock(box):
    source = """
        jax, runtime = open_framework("jax", "cuda"), open_runtime("cuda")
        kept = jax.allocate((1024,), "float32")
        runtime.hold_pool(jax.address(kept))
        before = runtime.free_bytes()
        with runtime.launch_lock("lock", lambda waiting: None):
            jax.allocate((1 << 30,), "float32").delete()
            runtime.synchronize()
            assert runtime.free_bytes() < before - 2**31
            wait_until(is_free)
            assert runtime.free_bytes() > before - 2**30
    """
    run(box, source, XLA_PYTHON_CLIENT_PREALLOCATE="false", XLA_PYTHON_CLIENT_ALLOCATOR="cuda_async")


@pytest.mark.gpu
def test_a_quiet_worker_keeps_the_gpu_while_it_holds_scratch_space(box):
    source = """
        import time, torch
        from attnbench.runtime.devices.cuda import launch_lock
        launch_lock._QUIET_WITH_SCRATCH_S = 1000
        x, runtime = torch.ones(1 << 20, device="cuda"), open_runtime("cuda")
        with runtime.launch_lock("lock", lambda waiting: None):
            scratch = torch.empty(1 << 30, device="cuda")
            time.sleep(0.2)
            assert not is_free()
            del scratch
            torch.cuda.empty_cache()
            wait_until(is_free)
    """
    run(box, source)


def test_a_candidate_compiles_without_the_lock_and_is_timed_with_it_but_without_callbacks(box):
    box.write("cupti/cupti.py", CUPTI)
    source = """
        import inspect, time
        import torch, triton
        from cupti.cupti import reported
        from triton.backends.nvidia.driver import CudaDriver
        from attnbench.runtime.devices.cuda.launch_lock import LaunchLock

        def look():
            time.sleep(0.1)
            seen.append((is_free(), sorted(reported)))

        def first_use_of_the_gpu(*_):
            look()
            raise LookupError

        torch.cuda.synchronize = first_use_of_the_gpu
        type(triton.runtime.driver).active = property(first_use_of_the_gpu)
        lock = LaunchLock(lambda: None, lambda: 0)
        with lock.held("lock", lambda waiting: None):
            everything = sorted(reported)
            from torch._inductor.runtime.benchmarking import InductorBenchmarker
            torch.accelerator.synchronize = first_use_of_the_gpu
            for measure in (CudaDriver.get_benchmarker(None), InductorBenchmarker().benchmark_gpu):
                assert "return_mode" in inspect.signature(measure).parameters  # callers choose their options by it
                seen = []
                try:
                    measure(look)
                except LookupError:
                    seen.append(sorted(reported))
                assert seen == [(True, everything), (False, []), everything], seen
                wait_until(is_free)
        assert len(everything) == 3 and not reported
    """
    run(box, source)
