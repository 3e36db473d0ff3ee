"""Brings each step's pixels to the device, into tensors whose addresses never change."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cisseg.data.index import in_parallel
from cisseg.pipeline.augment import GEOMETRY_COLUMNS
from cisseg.pipeline.sampling import NOISE_COLUMNS, Draw, Sampler

_STEPS_AHEAD = 6


class Feed:
    """After `load(step)`, each row of `geometry` says where its window lies in `pixels`."""

    pixels: Tensor

    def __init__(
        self, sampler: Sampler, label_sets: NDArray[np.int64], rows: slice, device: torch.device
    ) -> None:
        self.sampler, self.label_sets, self.rows, self.device = sampler, label_sets, rows, device
        self.row_count = len(range(sampler.recipe.batch_size)[rows])
        shape = (self.row_count, GEOMETRY_COLUMNS + NOISE_COLUMNS)
        self.geometry = torch.zeros(shape, dtype=torch.int64, device=device)

    def load(self, step: int) -> None:
        raise NotImplementedError

    def close(self) -> None:
        pass

    def _describe(self, draw: Draw, start: NDArray[np.int64], stride: NDArray[np.int64]) -> None:
        columns = [start, stride, draw.height, draw.width, draw.flip, self.label_sets[draw.image]]
        table = torch.from_numpy(np.column_stack([*columns, draw.noise]))
        # From pinned memory the copy does not wait for the steps that the GPU still has queued.
        table = table.pin_memory() if self.device.type == "cuda" else table
        self.geometry.copy_(table, non_blocking=True)


class ResidentFeed(Feed):
    """All of the task's images live on the device; a step uploads a few numbers a row."""

    def __init__(
        self, sampler: Sampler, label_sets: NDArray[np.int64], rows: slice, device: torch.device
    ) -> None:
        super().__init__(sampler, label_sets, rows, device)
        images = sampler.images
        self._starts = np.concatenate([[0], images.sizes.prod(1).cumsum()])
        self.pixels = torch.empty(int(self._starts[-1]), dtype=torch.int32, device=device)
        flat = in_parallel(lambda index: images.packed(index).flatten(), range(len(images)))
        for start, words in zip(self._starts.tolist(), flat, strict=False):
            self.pixels[start : start + len(words)] = torch.from_numpy(words)

    def load(self, step: int) -> None:
        draw = self.sampler.draw(step).rows(self.rows)
        stride = self.sampler.images.sizes[draw.image, 1]
        self._describe(draw, self._starts[draw.image] + draw.top * stride + draw.left, stride)


class StreamedFeed(Feed):
    """Threads cut the coming steps' windows out of the cache and upload them beside training."""

    def __init__(
        self, sampler: Sampler, label_sets: NDArray[np.int64], rows: slice, device: torch.device
    ) -> None:
        super().__init__(sampler, label_sets, rows, device)
        words = self.row_count * sampler.largest_window()
        self.pixels = torch.zeros(words, dtype=torch.int32, device=device)
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._pool = ThreadPoolExecutor(1 if self._stream is None else _STEPS_AHEAD)
        self._coming: dict[int, Future[tuple[Draw, NDArray[np.int64], Tensor]]] = {}
        self._in_use: deque[tuple[torch.cuda.Event, Tensor]] = deque()

    def load(self, step: int) -> None:
        for ahead in range(step, step + _STEPS_AHEAD):
            if ahead not in self._coming:
                self._coming[ahead] = self._pool.submit(self._cut, ahead)
        draw, starts, words = self._coming.pop(step).result()
        self.pixels[: len(words)] = words
        self._describe(draw, starts, draw.width)
        if self._stream is not None:
            # `words` belongs to the upload stream, and must outlive the copy that was just queued.
            self._in_use.append((torch.cuda.current_stream().record_event(), words))
            if len(self._in_use) > 2:
                self._in_use[0][0].synchronize()
                self._in_use.popleft()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _cut(self, step: int) -> tuple[Draw, NDArray[np.int64], Tensor]:
        draw = self.sampler.draw(step).rows(self.rows)
        areas = draw.height * draw.width
        starts = areas.cumsum() - areas
        if self._stream is not None:
            torch.cuda.set_device(self.device)  # Each thread starts on GPU 0.
        words = torch.empty(
            int(areas.sum()), dtype=torch.int32, pin_memory=self._stream is not None
        )
        for start, image, top, left, height, width in zip(starts, *draw[:5], strict=True):
            window = self.sampler.images.packed(image)[top : top + height, left : left + width]
            words.numpy()[start : start + height * width].reshape(height, width)[:] = window
        if self._stream is not None:
            with torch.cuda.stream(self._stream):
                words = words.to(self.device, non_blocking=True)
            self._stream.synchronize()
        return draw, starts, words


def fits_on_device(sampler: Sampler, device: torch.device) -> bool:
    """Whether the images leave the step enough of the GPU. On a CPU, the cache is the memory."""
    if device.type != "cuda":
        return False
    torch.cuda.empty_cache()
    free, _ = torch.cuda.mem_get_info(device)
    return sampler.images.nbytes < 0.4 * free
