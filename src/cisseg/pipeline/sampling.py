"""Which window of which image each row shows: a pure function of seed, task and step."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cisseg.data import Images
from cisseg.recipe import Recipe

NOISE_COLUMNS = 8
NOISE_STEPS = 1 << 24


class Draw(NamedTuple):
    """One entry for each row of the batch."""

    image: NDArray[np.int64]
    top: NDArray[np.int64]
    left: NDArray[np.int64]
    height: NDArray[np.int64]
    width: NDArray[np.int64]
    flip: NDArray[np.int64]
    noise: NDArray[np.int64]

    def rows(self, which: slice) -> "Draw":
        return Draw(*(column[which] for column in self))


class Sampler:
    """Epochs follow each other without a gap, so that every batch is full."""

    def __init__(
        self, new: Images, stored: Images, stored_rows: int, recipe: Recipe, seed: tuple[int, int]
    ) -> None:
        self.images = new + stored
        self.recipe, self.seed = recipe, seed
        self.new_rows, self.stored_rows = recipe.batch_size - stored_rows, stored_rows
        self._pools = (new.epoch, len(new) + np.arange(len(stored)))
        self._order = lru_cache(8)(self._shuffle)

    def windows(self, image: NDArray[np.int64], scale: NDArray[np.float64]) -> NDArray[np.int64]:
        """Height and width of the part of each image that fills the crop at that zoom."""
        sizes, crop = self.images.sizes[image], np.array(self.recipe.crop)
        fit = (sizes / crop).min(1) / scale
        return np.rint(fit[:, None] * crop).clip(1, sizes).astype(np.int64)

    def largest_window(self) -> int:
        smallest_zoom = np.full(len(self.images), self.recipe.scale[0])
        return int(self.windows(np.arange(len(self.images)), smallest_zoom).prod(1).max())

    def draw(self, step: int) -> Draw:
        image = np.array(
            [self._pick(0, step * self.new_rows + row) for row in range(self.new_rows)]
            + [self._pick(1, step * self.stored_rows + row) for row in range(self.stored_rows)]
        )
        rng = np.random.default_rng([*self.seed, 2, step])
        low, high = self.recipe.scale
        window = self.windows(image, rng.uniform(low, high, len(image)))
        top, left = rng.integers(self.images.sizes[image] - window, endpoint=True).T
        flip = rng.integers(2, size=len(image)) * self.recipe.flip
        noise = rng.integers(NOISE_STEPS, size=(len(image), NOISE_COLUMNS))
        return Draw(image, top, left, window[:, 0], window[:, 1], flip, noise)

    def _pick(self, pool: int, position: int) -> int:
        epoch, offset = divmod(position, len(self._pools[pool]))
        return int(self._order(pool, epoch)[offset])

    def _shuffle(self, pool: int, epoch: int) -> NDArray[np.int64]:
        return np.random.default_rng([*self.seed, pool, epoch]).permutation(self._pools[pool])
