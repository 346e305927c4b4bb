"""Checksums of arrays on the GPU, which show whether a kernel wrote to its inputs."""

import ctypes
import functools

from attnbench.runtime.devices.cuda import driver

_THREADS = 256
_MOST_BLOCKS = 4096
_MOST_SPANS = 1024
_REDUCE = "".join(f"shfl.sync.bfly.b32 other, sum, {n}, 31, -1; add.u32 sum, sum, other; " for n in (16, 8, 4, 2, 1))

# Each thread hashes every so many words with their places, by MurmurHash3's finaliser, and the hashes are summed.
_CHECKSUM = """
.visible .entry attnbench_checksum(.param .u64 data_, .param .u64 words_, .param .u64 total_)
{
    .reg .pred done, first;
    .reg .b32 block, blocks, lane, word, hash, other, sum;
    .reg .b64 data, words, total, place, stride, address;
    ld.param.u64 data, [data_];
    ld.param.u64 words, [words_];
    ld.param.u64 total, [total_];
    mov.u32 block, %ctaid.x;
    mov.u32 blocks, %nctaid.x;
    mov.u32 lane, %tid.x;
    cvt.u64.u32 place, lane;
    mad.wide.u32 place, block, 256, place;
    mul.wide.u32 stride, blocks, 256;
    mov.u32 sum, 0;
WORD:
    setp.ge.u64 done, place, words;
    @done bra TOTAL;
    mad.lo.u64 address, place, BYTES, data;
    ld.global.uBITS word, [address];
    cvt.u32.u64 hash, place;
    mad.lo.u32 hash, hash, 0x9E3779B1, word;
    shr.u32 other, hash, 16;
    xor.b32 hash, hash, other;
    mul.lo.u32 hash, hash, 0x85EBCA6B;
    shr.u32 other, hash, 13;
    xor.b32 hash, hash, other;
    mul.lo.u32 hash, hash, 0xC2B2AE35;
    shr.u32 other, hash, 16;
    xor.b32 hash, hash, other;
    add.u32 sum, sum, hash;
    add.u64 place, place, stride;
    bra WORD;
TOTAL:
    REDUCE
    and.b32 lane, lane, 31;
    setp.eq.u32 first, lane, 0;
    @first red.global.add.u32 [total], sum;
    ret;
}
""".replace("REDUCE", _REDUCE)


class Checksums:
    def __init__(self) -> None:
        self._sums = driver.allocate(4 * _MOST_SPANS)

    def __call__(self, spans: list[tuple[int, int]]) -> list[int]:
        """Each span has an address and a number of bytes."""
        if not spans:
            return []
        spans, rest = spans[:_MOST_SPANS], spans[_MOST_SPANS:]
        sums = (ctypes.c_uint32 * len(spans))()
        driver.call("cuMemsetD32_v2", driver.wide(self._sums), 0, driver.wide(len(spans)))
        for number, (address, nbytes) in enumerate(spans):
            width = 1 if (address | nbytes) % 4 else 4
            blocks, total = min(_MOST_BLOCKS, nbytes // width // _THREADS + 1), self._sums + 4 * number
            driver.launch(source(width), "attnbench_checksum", blocks, _THREADS, address, nbytes // width, total)
        driver.call("cuMemcpyDtoH_v2", sums, driver.wide(self._sums), driver.wide(ctypes.sizeof(sums)))
        return [*sums, *self(rest)]


@functools.cache
def source(word_bytes: int) -> str:
    return _CHECKSUM.replace("BYTES", str(word_bytes)).replace("BITS", str(8 * word_bytes))
