"""Chooses the images that a replay buffer keeps."""

from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cisseg.strategies.context import TaskContext

Selection = Literal["random", "balanced"]


def update_buffer(buffer: Tensor | None, task: TaskContext, size: int, how: Selection) -> Tensor:
    """Share `size` evenly among the tasks so far. An earlier task keeps the front of its share."""
    tasks = task.index + 1
    shares = [size // tasks + (index < size % tasks) for index in range(tasks)]
    wanted = min(shares[-1], len(task.images))
    if how == "random":
        chosen = task.rng.permutation(len(task.images))[:wanted].tolist()
    else:
        chosen = balanced_choice(task.images.pixel_counts, wanted)
    kept = [] if buffer is None else [buffer[buffer[:, 0] == i][:n] for i, n in enumerate(shares)]
    return torch.cat([*(part.cpu() for part in kept), task.store(chosen)])


def balanced_choice(counts: NDArray[np.int64], wanted: int) -> list[int]:
    """Again and again, take the image with most pixels of the class that has fewest so far.

    Any front part of the result is balanced too, so a shrinking share stays balanced.
    """
    remaining, covered = counts.copy(), np.zeros(counts.shape[1])
    rarest_first = np.argsort(counts.sum(0), kind="stable")
    chosen: list[int] = []
    while len(chosen) < wanted and remaining.any():
        available = rarest_first[remaining[:, rarest_first].any(0)]
        image = int(remaining[:, available[covered[available].argmin()]].argmax())
        chosen.append(image)
        covered += remaining[image]
        remaining[image] = 0
    unlabelled = np.flatnonzero(~counts.any(1)).tolist()
    return (chosen + unlabelled)[:wanted]
