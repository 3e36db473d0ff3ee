"""Brings each step's pixels to the device, into tensors whose addresses never change."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor, wait

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cisseg.data.index import in_parallel
from cisseg.pipeline.augment import GEOMETRY_COLUMNS
from cisseg.pipeline.sampling import NOISE_COLUMNS, Draw, Integers, Sampler
from cisseg.pipeline.upload import Uploader

_STEPS_AHEAD = 6


class Feed:
    """After `load(step)`, each row of `geometry` says where a sample's window lies in `pixels`.

    Args:
        sampler: Draws the windows.
        table_of_image: The label table of each of the sampler's images.
        samples: The part of each batch that this process needs.
        device: Where the batch is made.
    """

    pixels: Tensor

    def __init__(
        self, sampler: Sampler, table_of_image: Integers, samples: slice, device: torch.device
    ) -> None:
        self.sampler, self.samples, self.device = sampler, samples, device
        self._table_of_image = table_of_image
        shape = (len(range(sampler.recipe.batch_size)[samples]), GEOMETRY_COLUMNS + NOISE_COLUMNS)
        self.geometry = torch.zeros(shape, dtype=torch.int64, device=device)

    def load(self, step: int) -> None:
        raise NotImplementedError

    def settle(self) -> None:
        """Wait until no other thread is using the device."""

    def close(self) -> None:
        """End the threads, if there are any."""

    def _describe(self, draw: Draw, start: Integers, stride: Integers) -> None:
        tables = self._table_of_image[draw.image]
        columns = [start, stride, draw.height, draw.width, draw.flip, tables, draw.noise]
        geometry = torch.from_numpy(np.column_stack(columns))
        # From pinned memory the copy does not wait for the steps that the GPU still has queued.
        geometry = geometry.pin_memory() if self.device.type == "cuda" else geometry
        self.geometry.copy_(geometry, non_blocking=True)


class ResidentFeed(Feed):
    """All of the task's images live on the device; a step uploads a few numbers a sample."""

    def __init__(
        self, sampler: Sampler, table_of_image: Integers, samples: slice, device: torch.device
    ) -> None:
        super().__init__(sampler, table_of_image, samples, device)
        images = sampler.images
        self._starts = np.concatenate([[0], images.sizes.prod(1).cumsum()])
        self.pixels = torch.empty(int(self._starts[-1]), dtype=torch.int32, device=device)
        flat = in_parallel(lambda index: images.packed(index).flatten(), range(len(images)))
        for start, words in zip(self._starts.tolist(), flat, strict=False):
            self.pixels[start : start + len(words)] = torch.from_numpy(words)

    def load(self, step: int) -> None:
        draw = self.sampler.draw(step).take(self.samples)
        stride = self.sampler.images.sizes[draw.image, 1]
        self._describe(draw, self._starts[draw.image] + draw.top * stride + draw.left, stride)


class StreamedFeed(Feed):
    """Threads cut the coming steps' windows out of the cache and upload them beside training."""

    def __init__(
        self, sampler: Sampler, table_of_image: Integers, samples: slice, device: torch.device
    ) -> None:
        super().__init__(sampler, table_of_image, samples, device)
        words = len(self.geometry) * sampler.largest_window()
        self.pixels = torch.zeros(words, dtype=torch.int32, device=device)
        self._uploader = Uploader(device)
        self._pool = ThreadPoolExecutor(_STEPS_AHEAD if device.type == "cuda" else 1)
        self._coming: dict[int, Future[tuple[Draw, Integers, Tensor]]] = {}
        self._queued_steps: deque[torch.cuda.Event] = deque()

    def load(self, step: int) -> None:
        for ahead in range(step, step + _STEPS_AHEAD):
            if ahead not in self._coming:
                self._coming[ahead] = self._pool.submit(self._cut, ahead)
        draw, starts, words = self._coming.pop(step).result()
        self.pixels[: len(words)] = self._uploader.receive(words)
        self._describe(draw, starts, draw.width)
        if self.device.type == "cuda":
            # Each step that the host runs ahead of the GPU holds one more batch of pixels there.
            self._queued_steps.append(torch.cuda.current_stream().record_event())
            if len(self._queued_steps) > 2:
                self._queued_steps.popleft().synchronize()

    def settle(self) -> None:
        wait(self._coming.values())

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._coming.clear()

    def _cut(self, step: int) -> tuple[Draw, Integers, Tensor]:
        draw = self.sampler.draw(step).take(self.samples)
        areas = draw.height * draw.width
        starts = areas.cumsum() - areas

        def fill(words: NDArray[np.int32]) -> None:
            for start, image, top, left, height, width in zip(starts, *draw[:5], strict=True):
                window = self.sampler.images.packed(image)[top : top + height, left : left + width]
                words[start : start + height * width].reshape(height, width)[:] = window

        return draw, starts, self._uploader.send(int(areas.sum()), fill)
