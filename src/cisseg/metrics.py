"""IoU from confusion matrices, whose rows are the truth and whose columns are predictions."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def class_iou(confusion: ArrayLike) -> NDArray[np.float64]:
    """Percent per class. NaN for a class that is neither present nor predicted."""
    matrix = np.asarray(confusion, dtype=np.float64)
    hits = matrix.diagonal()
    union = matrix.sum(0) + matrix.sum(1) - hits
    return np.divide(100 * hits, union, out=np.full_like(hits, np.nan), where=union > 0)


def mean_score(scores: ArrayLike) -> float | None:
    """The mean of the scores that exist, or None."""
    values = np.asarray(scores, dtype=np.float64)
    values = values[~np.isnan(values)]
    return float(values.mean()) if values.size else None


def miou(confusion: ArrayLike) -> float | None:
    """Mean IoU in percent, by the rules of the official Cityscapes evaluator."""
    return mean_score(class_iou(confusion))
