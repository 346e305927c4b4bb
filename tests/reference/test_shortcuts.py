"""The reference's shortcuts give exactly what NumPy's own, slower calls do."""

import numpy as np

from attnbench.reference.arrays import Arrays
from attnbench.reference.noise import NormalStream


def test_kept_noise_is_what_numpy_draws_so_a_seed_keeps_its_inputs():
    counts = (3, 300_001, 4_000_000, 5)  # across a block's end, and past all kept blocks
    generator = np.random.default_rng(7)
    wanted = [generator.standard_normal(count, "float32") for count in counts]
    for _ in range(2):
        stream = NormalStream(7)
        for want in wanted:
            got = stream.take(len(want))
            assert np.array_equal(got, want)
            got[:] = 0  # which must not reach the next stream


def test_rounding_to_float16_has_numpys_bits():
    halves = np.arange(2**16, dtype="uint16").view("float16")
    ordered = np.sort(halves[np.isfinite(halves)].astype("float32"))
    ties = (ordered[1:] + ordered[:-1]) / 2
    drawn = np.random.default_rng(0).integers(2**32, size=100_000, dtype="uint32").view("float32")
    edges = np.float32([65519.99, 65520, -65520, np.inf, -np.inf, -0.0])
    x = np.concatenate([ordered, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), edges, drawn])
    got, want = Arrays().held(x, "float16"), x.astype("float16").astype("float32")
    assert got.dtype == "float32"
    assert np.array_equal(got, want, equal_nan=True)
    assert np.array_equal(np.signbit(got), np.signbit(want))
