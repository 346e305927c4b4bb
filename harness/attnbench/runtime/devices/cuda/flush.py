"""Emptying the L2 cache."""

import contextlib

from attnbench.runtime.devices.cuda import driver

_THREADS = 256
_BYTES_PER_THREAD = 16

# Each thread loads 16 bytes. The store never happens, since the buffer is zero, but it keeps the load alive.
_READ_KERNEL = """
.visible .entry attnbench_flush(.param .u64 buffer)
{
    .reg .pred dirty;
    .reg .b32 block, width, lane, index, a, b, c, d;
    .reg .b64 base, place;
    ld.param.u64 base, [buffer];
    mov.u32 block, %ctaid.x;
    mov.u32 width, %ntid.x;
    mov.u32 lane, %tid.x;
    mad.lo.u32 index, block, width, lane;
    mad.wide.u32 place, index, 16, base;
    ld.global.v4.u32 {a, b, c, d}, [place];
    or.b32 a, a, b;
    or.b32 c, c, d;
    or.b32 a, a, c;
    setp.ne.u32 dirty, a, 0;
    @dirty st.global.u32 [place], 0;
    ret;
}
"""


class CacheFlush:
    """Reads a buffer larger than L2. Writing one would leave the cache dirty, at the next kernel's cost."""

    def __init__(self) -> None:
        self._blocks = 3 * driver.attribute(driver.L2_BYTES) // (_THREADS * _BYTES_PER_THREAD) + 1
        nbytes = self._blocks * _THREADS * _BYTES_PER_THREAD
        self._buffer = driver.wide(driver.allocate(nbytes))
        driver.call("cuMemsetD8_v2", self._buffer, 0, driver.wide(nbytes))

    def __call__(self) -> None:
        # Lines that a kernel loaded with the `evict_last` hint would outlast the read. Before Ampere there are none.
        with contextlib.suppress(driver.DriverError):
            driver.call("cuCtxResetPersistingL2Cache")
        driver.launch(_READ_KERNEL, "attnbench_flush", self._blocks, _THREADS, self._buffer.value)

    def close(self) -> None:
        driver.call("cuMemFree_v2", self._buffer)
