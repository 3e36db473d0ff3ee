"""Several processes training one run, as torchrun starts them. Alone, all of this is a no-op."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from importlib import import_module
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from cisseg.errors import CissegError
from cisseg.losses import masked_mean

Result = TypeVar("Result")


def count() -> int:
    """How many processes train this run."""
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    """This process's number, from 0."""
    return dist.get_rank() if count() > 1 else 0


def own_share(items: list[Result]) -> list[Result]:
    """This process's part of some work."""
    return items[rank() :: count()]


@contextmanager
def joined(device: torch.device) -> Iterator[None]:
    """Join torchrun's other processes, if there are any and the caller has not."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "RANK" not in os.environ or count() > 1:
        yield
        return
    # The group must really end, or its threads can abort the process as it exits. Imported later,
    # as DDP does, this module would hold on to it in default arguments.
    import_module("torch.distributed.nn.functional")
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timedelta(hours=1))
    try:
        yield
    finally:
        gc.collect()  # DDP holds on to it too, and lies in reference cycles.
        dist.destroy_process_group()


def all_reduce(tensor: Tensor) -> Tensor:
    """The sum over processes, without gradients."""
    if count() > 1:
        tensor = tensor.detach().clone()
        dist.all_reduce(tensor)
    return tensor


def all_reduce_max(numbers: list[int], device: torch.device) -> list[int]:
    """Each number's maximum over processes."""
    if count() == 1:
        return numbers
    tensor = torch.tensor(numbers, dtype=torch.int64, device=device)
    dist.all_reduce(tensor, dist.ReduceOp.MAX)
    return tensor.tolist()


def on_first(work: Callable[[], Result]) -> Result:
    """Do `work` in the first process, and give its result or its error to all."""
    if count() == 1:
        return work()
    outcome: list[Any] = [None]
    if rank() == 0:
        try:
            outcome = [work()]
        except CissegError as error:
            outcome = [error]
    dist.broadcast_object_list(outcome)
    if isinstance(outcome[0], CissegError):
        raise outcome[0]
    return outcome[0]


def global_mean(values: Tensor, weights: Tensor) -> Tensor:
    """This process's part of a mean, scaled so that DDP's average of the parts is the whole."""
    return (
        masked_mean(values, weights) * weights.sum() * count() / _nonzero(all_reduce(weights.sum()))
    )


def _nonzero(number: Tensor) -> Tensor:
    return number + (number == 0)


def check_batch_size(batch_size: int) -> None:
    """Refuse a batch that the processes cannot share evenly."""
    if batch_size % count():
        below = batch_size // count() * count()
        sizes = " or ".join(str(size) for size in (below, below + count()) if size)
        raise CissegError(
            f"train.batch_size={batch_size} counts all processes' samples and does not divide "
            f"among {count()} processes. Use {sizes}, or a number of processes that divides it."
        )
