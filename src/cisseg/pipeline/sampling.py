"""Which window of which image each sample shows: a pure function of seed, task and step."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cisseg.data import Images
from cisseg.recipe import Recipe

NOISE_COLUMNS = 8
NOISE_STEPS = 1 << 24

# RandomResizedCrop's range of width over height, and its number of attempts.
_ASPECTS = (3 / 4, 4 / 3)
_ATTEMPTS = 10

Integers = NDArray[np.int64]


class Draw(NamedTuple):
    """One entry for each sample of the batch."""

    image: Integers
    top: Integers
    left: Integers
    height: Integers
    width: Integers
    flip: Integers
    noise: Integers

    def take(self, samples: slice) -> "Draw":
        return Draw(*(column[samples] for column in self))


class Sampler:
    """Draws batches of new images, followed by `exemplars_per_batch` replayed ones.

    Epochs follow each other without a gap, so that every batch is full.
    """

    def __init__(
        self,
        new: Images,
        exemplars: Images,
        exemplars_per_batch: int,
        recipe: Recipe,
        seed: tuple[int, int],
    ) -> None:
        # Zooming out of a far larger image would alias, so such images are reduced first.
        self.images = (new + exemplars).shrunk(recipe.crop, recipe.largest_zoom)
        self.recipe, self.seed = recipe, seed
        self.exemplars_per_batch = exemplars_per_batch
        self.new_per_batch = recipe.batch_size - exemplars_per_batch
        self._pools = (new.epoch, len(new) + np.arange(len(exemplars)))
        self._order = lru_cache(8)(self._shuffle)

    def largest_window(self) -> int:
        """The most pixels that a sample can need."""
        sizes = self.images.sizes
        if self.recipe.area is None:
            sizes = self._zoomed_windows(sizes, np.full(len(sizes), self.recipe.scale[0]))
        return int(sizes.prod(1).max())

    def draw(self, step: int) -> Draw:
        """The batch of that step."""
        shares = enumerate((self.new_per_batch, self.exemplars_per_batch))
        image = np.array(
            [self._pick(pool, step * share + i) for pool, share in shares for i in range(share)]
        )
        rng = np.random.default_rng([*self.seed, 2, step])
        sizes = self.images.sizes[image]
        if self.recipe.area is None:
            window = self._zoomed_windows(sizes, rng.uniform(*self.recipe.scale, len(image)))
            top, left = rng.integers(sizes - window, endpoint=True).T
        else:
            boxes = np.array([_resized_crop(h, w, self.recipe.area, rng) for h, w in sizes])
            top, left, window = boxes[:, 0], boxes[:, 1], boxes[:, 2:]
        flip = rng.integers(2, size=len(image)) * self.recipe.flip
        noise = rng.integers(NOISE_STEPS, size=(len(image), NOISE_COLUMNS))
        return Draw(image, top, left, window[:, 0], window[:, 1], flip, noise)

    def _zoomed_windows(self, sizes: Integers, zoom: NDArray[np.float64]) -> Integers:
        """Height and width of the part of each image that fills the crop at that zoom."""
        crop = np.array(self.recipe.crop)
        fit = (sizes / crop).min(1) / zoom
        return np.rint(fit[:, None] * crop).clip(1, sizes).astype(np.int64)

    def _pick(self, pool: int, position: int) -> int:
        epoch, offset = divmod(position, len(self._pools[pool]))
        return int(self._order(pool, epoch)[offset])

    def _shuffle(self, pool: int, epoch: int) -> Integers:
        return np.random.default_rng([*self.seed, pool, epoch]).permutation(self._pools[pool])


def _resized_crop(
    height: int, width: int, area: tuple[float, float], rng: np.random.Generator
) -> tuple[int, int, int, int]:
    """Top, left, height and width of a window with a random area and aspect ratio."""
    pixels = height * width * rng.uniform(*area, _ATTEMPTS)
    narrowest, widest = np.log(_ASPECTS)
    aspects = np.exp(rng.uniform(narrowest, widest, _ATTEMPTS))
    for rows, columns in np.rint(np.sqrt([pixels / aspects, pixels * aspects])).astype(int).T:
        if 0 < rows <= height and 0 < columns <= width:
            top, left = rng.integers([height - rows, width - columns], endpoint=True)
            return top, left, rows, columns
    rows = min(height, round(width / _ASPECTS[0]))
    columns = min(width, round(height * _ASPECTS[1]))
    return (height - rows) // 2, (width - columns) // 2, rows, columns
