import numpy as np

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
