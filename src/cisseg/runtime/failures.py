"""Says what to do when a machine runs out of something."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from cisseg.errors import CissegError


@contextmanager
def remedies() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise CissegError(
            f"The disk is full ({error.strerror}). The last checkpoint is intact: free some space, "
            "or move the run's folder, and run the same command again."
        ) from error
    except (RuntimeError, MemoryError) as error:
        is_memory = isinstance(error, torch.OutOfMemoryError | MemoryError)
        if not is_memory and "can't allocate memory" not in str(error):  # The CPU's allocator.
            raise
        raise CissegError(
            "Out of memory. Spreading the run over more GPUs with torchrun resumes it, as does "
            "train.data_on_device=false where it already has several. Otherwise lower "
            "train.batch_size, train.crop or scenario.height, in a new --out."
        ) from error
