"""Sends pixels to the device on other threads, while it computes."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cisseg.data import Images
from cisseg.data.index import in_parallel

# Pixels in a batch of whole images: enough to fill a GPU, few enough to stay in a CPU's cache.
_BATCH_PIXELS = {"cuda": 1 << 22, "cpu": 1 << 18}


class Uploader:
    """Any thread may `send`; the thread that computes must `receive` before it uses the result."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def send(self, count: int, fill: Callable[[NDArray[np.int32]], object]) -> Tensor:
        """`count` packed pixels on the device, which `fill` writes into the array it is given."""
        # A thread starts on GPU 0, and entering the stream also selects this device.
        with torch.cuda.stream(self._stream):
            words = torch.empty(count, dtype=torch.int32, pin_memory=self._stream is not None)
            fill(words.numpy())
            words = words.to(self._device, non_blocking=True)
        if self._stream is not None:
            self._stream.synchronize()
        return words

    def receive(self, words: Tensor) -> Tensor:
        """Keeps the memory of `words` from being reused until the present stream is through."""
        if self._stream is not None:
            words.record_stream(torch.cuda.current_stream())
        return words


def whole_images(
    images: Images, batches: Sequence[Sequence[int]], device: torch.device
) -> Iterator[Tensor]:
    """Each batch as images × height × width × (red, green, blue, class), hidden classes too."""
    uploader = Uploader(device)

    def send(batch: Sequence[int]) -> Tensor:
        shape = (len(batch), *images.sizes[batch[0]].tolist())
        packed = [images.packed(index) for index in batch]
        words = uploader.send(np.prod(shape), lambda out: np.stack(packed, out=out.reshape(shape)))
        return words.view(*shape, 1)

    for words in in_parallel(send, batches):
        yield uploader.receive(words).view(torch.uint8)


def batches_by_size(
    images: Images, device: torch.device, size_for: Callable[[int, int], tuple[int, int]]
) -> list[list[int]]:
    """Indices of equally sized images, which a network will resize as `size_for` says."""
    by_size = defaultdict(list)
    for index, (height, width) in enumerate(images.sizes.tolist()):
        by_size[height, width].append(index)
    batches = []
    for size, indices in by_size.items():
        pixels = max(np.prod(size), np.prod(size_for(*size)))
        length = max(1, _BATCH_PIXELS[device.type] // pixels)
        batches += [indices[start : start + length] for start in range(0, len(indices), length)]
    return batches
