"""Normal noise on the host. Drawing it is slow, and every case of a run draws the same numbers, so they are kept."""

import copy
import functools
from typing import Any

_BLOCK = 1 << 15  # every timed call has a new seed, and a small case should not pay for much more than it takes
_KEPT_BLOCKS = 128  # for each seed


class NormalStream:
    """It gives exactly what `numpy.random.default_rng(seed).standard_normal` gives in float32."""

    def __init__(self, seed: int) -> None:
        self._seed, self._position = seed, 0
        self._beyond: Any = None  # the generator, once the kept blocks are used up

    def take(self, count: int) -> Any:
        import numpy as np

        values, done = np.empty(count, "float32"), 0
        while done < count and self._position < _BLOCK * _KEPT_BLOCKS:
            number, start = divmod(self._position, _BLOCK)
            piece = _block(self._seed, number)[0][start : start + count - done]
            values[done : done + len(piece)] = piece
            done, self._position = done + len(piece), self._position + len(piece)
        if done < count:
            self._beyond = self._beyond or copy.deepcopy(_block(self._seed, _KEPT_BLOCKS - 1)[1])
            self._beyond.standard_normal(dtype="float32", out=values[done:])
        return values


@functools.lru_cache(4 * _KEPT_BLOCKS)
def _block(seed: int, number: int) -> tuple[Any, Any]:
    """The block's values, and the generator as it stands after them."""
    import numpy as np

    generator = copy.deepcopy(_block(seed, number - 1)[1]) if number else np.random.default_rng(seed)
    return generator.standard_normal(_BLOCK, "float32"), generator
