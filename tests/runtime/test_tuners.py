"""What a CPU can show of how tuners are kept from the launch lock's callbacks. test_launch_lock.py has the rest."""

import subprocess
import sys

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
WORKER = """
    import fcntl, inspect, time
    import torch, triton
    from cupti.cupti import reported
    from triton.backends.nvidia.driver import CudaDriver
    from attnbench.runtime.devices.cuda.launch_lock import LaunchLock
    from support import wait_until

    def is_free():
        with open("lock", "a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
        return True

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


def test_a_candidate_compiles_without_the_lock_and_is_timed_with_it_but_without_callbacks(box):
    box.write("cupti/cupti.py", CUPTI)
    done = subprocess.run(
        [sys.executable, box.write("worker.py", WORKER)], cwd=box.folder, env=box.env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
