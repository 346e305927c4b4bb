"""The kernels behind judged calls. They are PTX, so that a worker needs no compiler and no particular framework."""

import ctypes
import math

from attnbench.runtime.devices.cuda import driver

_THREADS = 256
_CHUNK = 16
_SCRATCH_BYTES = 1 << 20  # a flag, then the signs. It grows for longer rows.
_MOST_SUMMING_BLOCKS = 1024
_SIGNS_AT = 256
_HEADER = ".version 7.0\n.target sm_70\n.address_size 64\n"

# Each thread copies 16 bytes, and the last does its fewer one by one.
_COPY = """
.visible .entry attnbench_signs(
    .param .u64 target_, .param .u64 source_, .param .u64 signs_, .param .u64 period_, .param .u64 size_)
{
    .reg .pred done, partial;
    .reg .b32 block, lane, a, b, c, d, e, f, g, h;
    .reg .b64 target, source, signs, period, size, place, left;
    ld.param.u64 target, [target_];
    ld.param.u64 source, [source_];
    ld.param.u64 signs, [signs_];
    ld.param.u64 period, [period_];
    ld.param.u64 size, [size_];
    mov.u32 block, %ctaid.x;
    mov.u32 lane, %tid.x;
    mul.wide.u32 place, block, 4096;
    mad.wide.u32 place, lane, 16, place;
    sub.s64 left, size, place;
    add.u64 target, target, place;
    add.u64 source, source, place;
    rem.u64 place, place, period;
    add.u64 signs, signs, place;
    setp.lt.s64 partial, left, 16;
    @partial bra BYTE;
    ld.global.v4.u32 {a, b, c, d}, [source];
    ld.global.v4.u32 {e, f, g, h}, [signs];
    xor.b32 a, a, e;
    xor.b32 b, b, f;
    xor.b32 c, c, g;
    xor.b32 d, d, h;
    st.global.v4.u32 [target], {a, b, c, d};
    ret;
BYTE:
    setp.le.s64 done, left, 0;
    @done ret;
    ld.global.u8 a, [source];
    ld.global.u8 e, [signs];
    xor.b32 a, a, e;
    st.global.u8 [target], a;
    add.u64 target, target, 1;
    add.u64 source, source, 1;
    add.u64 signs, signs, 1;
    sub.s64 left, left, 1;
    bra BYTE;
}
"""

# A warp sums the squared differences of one row. Equal infinities differ by nothing, and NaN is never within bounds.
_COMPARE = """
.visible .entry attnbench_signs(
    .param .u64 got_, .param .u64 first_, .param .u64 allowed_, .param .u64 signs_, .param .u64 flag_,
    .param .u64 rows_, .param .u64 columns_)
{
    .reg .pred done, signed, equal, within;
    .reg .b16 low, high;
    .reg .b32 block, lane, warp, a, b, sign;
    .reg .f32 sum, other, bound;
    .reg .b64 got, first, allowed, signs, flag, rows, columns, row, column, place, address;
    ld.param.u64 got, [got_];
    ld.param.u64 first, [first_];
    ld.param.u64 allowed, [allowed_];
    ld.param.u64 signs, [signs_];
    ld.param.u64 flag, [flag_];
    ld.param.u64 rows, [rows_];
    ld.param.u64 columns, [columns_];
    mov.u32 block, %ctaid.x;
    mov.u32 lane, %tid.x;
    shr.u32 warp, lane, 5;
    and.b32 lane, lane, 31;
    cvt.u64.u32 row, warp;
    mad.wide.u32 row, block, 8, row;
    setp.ge.u64 done, row, rows;
    @done ret;
    setp.ne.u64 signed, signs, 0;
    cvt.u64.u32 column, lane;
    mov.f32 sum, 0f00000000;
COLUMN:
    setp.ge.u64 done, column, columns;
    @done bra TOTAL;
    mad.lo.u64 place, row, columns, column;
    mad.lo.u64 address, place, BYTES, got;
    ld.global.uBITS a, [address];
    mad.lo.u64 address, place, BYTES, first;
    ld.global.uBITS b, [address];
    mad.lo.u64 address, column, BYTES, signs;
    mov.b32 sign, 0;
    @signed ld.global.uBITS sign, [address];
    xor.b32 a, a, sign;
    WIDEN
    setp.eq.f32 equal, a, b;
    sub.f32 other, a, b;
    @!equal fma.rn.f32 sum, other, other, sum;
    add.u64 column, column, 32;
    bra COLUMN;
TOTAL:
    REDUCE
    mad.lo.u64 address, row, 4, allowed;
    ld.global.f32 bound, [address];
    mul.f32 bound, bound, bound;
    setp.le.f32 within, sum, bound;
    @!within st.global.u32 [flag], 1;
    ret;
}
"""
_REDUCE = "".join(f"shfl.sync.bfly.b32 other, sum, {n}, 31, -1; add.f32 sum, sum, other; " for n in (16, 8, 4, 2, 1))
_WIDEN = {
    "float32": "",
    "bfloat16": "shl.b32 a, a, 16; shl.b32 b, b, 16;",
    "float16": "mov.b32 {low, high}, a; cvt.f32.f16 a, low; mov.b32 {low, high}, b; cvt.f32.f16 b, low;",
}

# Each thread hashes every so many words with their places, by MurmurHash3's finaliser, and the hashes are summed.
_CHECKSUM = """
.visible .entry attnbench_signs(.param .u64 data_, .param .u64 words_, .param .u64 total_)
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
""".replace("REDUCE", _REDUCE.replace("f32", "u32"))


class SignKernels:
    def __init__(self) -> None:
        self._scratch, self._scratch_bytes = driver.allocate(_SCRATCH_BYTES), _SCRATCH_BYTES

    def copy(self, target: int, source: int, nbytes: int, signs: bytes) -> None:
        whole_chunks = signs * (_CHUNK // math.gcd(len(signs), _CHUNK))
        _launch(
            _COPY, nbytes / (_THREADS * _CHUNK), target, source, self._upload(whole_chunks), len(whole_chunks), nbytes
        )

    def rows_within(self, got: int, first: int, allowed: int, shape: tuple[int, int], dtype: str, signs: bytes) -> bool:
        place = self._upload(signs)
        _launch(
            comparison(dtype),
            shape[0] / (_THREADS // 32),
            got,
            first,
            allowed,
            place if signs else 0,
            self._scratch,
            *shape,
        )
        flag = ctypes.c_uint32()
        driver.call("cuMemcpyDtoH_v2", ctypes.byref(flag), driver.wide(self._scratch), driver.wide(4))
        return not flag.value

    def checksums(self, spans: list[tuple[int, int]]) -> list[int]:
        sums = (ctypes.c_uint32 * len(spans))()
        place = self._upload(bytes(sums))
        for number, (address, nbytes) in enumerate(spans):
            width = 1 if (address | nbytes) % 4 else 4
            blocks = min(_MOST_SUMMING_BLOCKS, nbytes // width // _THREADS + 1)
            _launch(checksum(width), blocks, address, nbytes // width, place + 4 * number)
        if spans:
            driver.call("cuMemcpyDtoH_v2", sums, driver.wide(place), driver.wide(ctypes.sizeof(sums)))
        return list(sums)

    def _upload(self, signs: bytes) -> int:
        """This clears the flag too."""
        data = bytes(_SIGNS_AT) + signs
        if len(data) > self._scratch_bytes:
            larger = driver.allocate(len(data))
            driver.call("cuMemFree_v2", driver.wide(self._scratch))
            self._scratch, self._scratch_bytes = larger, len(data)
        driver.call("cuMemcpyHtoD_v2", driver.wide(self._scratch), data, driver.wide(len(data)))
        return self._scratch + _SIGNS_AT


def comparison(dtype: str) -> str:
    bits = 32 if dtype == "float32" else 16
    source = _COMPARE.replace("BYTES", str(bits // 8)).replace("BITS", str(bits))
    return source.replace("WIDEN", _WIDEN[dtype]).replace("REDUCE", _REDUCE)


def checksum(word_bytes: int) -> str:
    return _CHECKSUM.replace("BYTES", str(word_bytes)).replace("BITS", str(8 * word_bytes))


def _launch(source: str, blocks: float, *values: int) -> None:
    arguments = [driver.wide(value) for value in values]
    pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, arguments))
    kernel = driver.kernel(_HEADER + source, "attnbench_signs")
    driver.call("cuLaunchKernel", kernel, math.ceil(blocks), 1, 1, _THREADS, 1, 1, 0, None, pointers, None)
    driver.call("cuCtxSynchronize")
