"""Confusion matrices in little memory: a long run has millions of cells, and tables need few."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cisseg.metrics import class_iou

SPLITS = ("val", "holdout")


class PackedMatrix:
    """A truth × prediction matrix, compressed, beside the IoU of each of its classes."""

    def __init__(self, cells: Sequence[Sequence[int]]) -> None:
        matrix = np.array(cells)
        if matrix.shape != (len(cells), len(cells)) or matrix.dtype.kind != "i" or matrix.min() < 0:
            raise ValueError("a confusion matrix is not a square of counts")
        self.iou = class_iou(matrix)
        self.has_truth = matrix.any(1)
        self._dtype = np.min_scalar_type(matrix.max())
        self._bytes = zlib.compress(matrix.astype(self._dtype).tobytes(), level=1)

    def unpacked(self) -> NDArray[np.int64]:
        """The whole matrix."""
        cells = np.frombuffer(zlib.decompress(self._bytes), self._dtype)
        return cells.reshape(len(self.iou), -1).astype(np.int64)


def packed(stage: dict[str, Any]) -> dict[str, Any]:
    """A stage of `results.json` with a `PackedMatrix` for each matrix."""
    return _with_matrices(stage, PackedMatrix)


def unpacked(stage: dict[str, Any]) -> dict[str, Any]:
    """The reverse of `packed`."""
    return _with_matrices(stage, lambda matrix: matrix.unpacked().tolist())


def _with_matrices(stage: dict[str, Any], convert: Callable[[Any], Any]) -> dict[str, Any]:
    def converted(scores: dict[str, Any]) -> dict[str, Any]:
        subsets = {name: convert(matrix) for name, matrix in scores.get("subsets", {}).items()}
        return scores | {"all": convert(scores["all"])} | ({"subsets": subsets} if subsets else {})

    return stage | {
        split: {domain: converted(scores) for domain, scores in stage[split].items()}
        for split in SPLITS
    }
