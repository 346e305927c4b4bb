"""Measuring the GPU's true clock. After a burst of work it can dip while NVML still reports the top speed."""

import ctypes

from attnbench.runtime.devices.cuda import driver

# One thread counts cycles for 20 µs of the global timer. It starts and stops on a tick, since a tick may be 1 µs long.
_PROBE = """
.visible .entry attnbench_clock(.param .u64 result_)
{
    .reg .pred again;
    .reg .b64 result, before, start, now, first, last;
    ld.param.u64 result, [result_];
    mov.u64 before, %globaltimer;
TICK:
    mov.u64 start, %globaltimer;
    setp.eq.u64 again, start, before;
    @again bra TICK;
    mov.u64 first, %clock64;
SPIN:
    mov.u64 now, %globaltimer;
    sub.u64 now, now, start;
    setp.lt.u64 again, now, 20000;
    @again bra SPIN;
    mov.u64 last, %clock64;
    sub.u64 last, last, first;
    st.global.u64 [result], last;
    st.global.u64 [result+8], now;
    ret;
}
"""


class ClockProbe:
    def __init__(self) -> None:
        self._result = driver.allocate(16)

    def mhz(self) -> float:
        driver.launch(_PROBE, "attnbench_clock", 1, 1, self._result)
        counts = (ctypes.c_uint64 * 2)()
        driver.call("cuMemcpyDtoH_v2", counts, driver.wide(self._result), driver.wide(16))
        cycles, nanoseconds = counts
        return cycles * 1e3 / nanoseconds
