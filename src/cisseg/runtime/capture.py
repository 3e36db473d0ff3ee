"""Records GPU work as a CUDA graph, and finds out beforehand whether that can succeed."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


@contextmanager
def on_stream(stream: torch.cuda.Stream | None) -> Iterator[None]:
    """Run the block on `stream`, after all earlier work and before all later work."""
    if stream is None:
        yield
        return
    torch.cuda.synchronize()
    try:
        with torch.cuda.stream(stream):
            yield
    finally:
        torch.cuda.synchronize()


def reads_back(work: Callable[[], object]) -> bool:
    """Whether `work` waits for the GPU, as `.item()` and `x[mask]` do. It is stopped there.

    No other thread may wait for the GPU meanwhile.
    """
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That the mode is a prototype.
        torch.cuda.set_sync_debug_mode("error")
    try:
        work()
    except RuntimeError as error:
        if "synchronizing CUDA operation" not in str(error):
            raise
        return True
    finally:
        torch.cuda.set_sync_debug_mode(before)
    return False


class CapturedWork:
    """Calling it repeats `work`'s kernels, on whatever their inputs' addresses hold by then.

    `work` must have run on `stream` before, so that libraries have set themselves up.
    """

    def __init__(self, work: Callable[[], Tensor], stream: torch.cuda.Stream) -> None:
        self._graph = torch.cuda.CUDAGraph()
        # "thread_local" lets the feed's threads go on uploading during the capture.
        capture = torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local")
        with _garbage_kept(), _usable_after_failure(), capture:
            self._result = work()

    def __call__(self) -> Tensor:
        self._graph.replay()
        return self._result.clone()


@contextmanager
def _garbage_kept() -> Iterator[None]:
    """A collection could unload an earlier task's kernels, which a capture forbids."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _usable_after_failure() -> Iterator[None]:
    """A failed capture leaves its stream current, and the generator believing that it goes on."""
    stream = torch.cuda.current_stream()
    generator = torch.cuda.default_generators[stream.device_index]
    unspoilt = generator.clone_state()
    try:
        yield
    except Exception:
        torch.cuda.set_stream(stream)
        generator.graphsafe_set_state(unspoilt)
        raise
