"""The hold-out score that early stopping follows, and when it can be trusted."""

import numpy as np

from cisseg.classes import VOID
from cisseg.data import Task
from cisseg.evaluation.predictor import Predictor
from cisseg.metrics import class_iou, mean_score

# Below these, a score says more about the few images than about the network.
MIN_IMAGES = 10
MIN_IMAGES_OF_CLASS = 2  # As many as show a train in the hold-out of the paper's S2.
MIN_PIXELS_OF_CLASS = 1000


def classes_to_judge_by(task: Task) -> list[int]:
    """The classes that the task's hold-out shows often enough; none unless most of them are."""
    if not task.holdout:
        return []
    own = np.array(task.classes)
    present = task.holdout.pixel_counts[:, own] > 0
    pixels = task.holdout.class_shares[own] * task.holdout.sizes.prod(1).sum()
    is_shown = (present.sum(0) >= MIN_IMAGES_OF_CLASS) & (pixels >= MIN_PIXELS_OF_CLASS)
    trained = task.train.pixel_counts[:, own].any(0)
    if present.any(1).sum() < MIN_IMAGES or 2 * is_shown.sum() <= trained.sum():
        return []
    return own[is_shown].tolist()


def stopping_score(predictor: Predictor, task: Task, has_background: bool) -> float:
    """mIoU on the task's hold-out, from the task's own labels."""
    own = list(task.classes)
    if len(own) > 1 and not has_background:
        confusion = predictor.count(task.holdout, [own])[0][np.ix_(own, own)]
    else:
        # The task's classes must win against the old ones on their pixels, and lose elsewhere.
        counts = predictor.count(task.holdout, [predictor.learned])[0]
        if has_background:
            counts[VOID] = 0
        confusion = np.pad(counts[np.ix_(own, own)], (0, 1))
        confusion[:-1, -1] = counts[own].sum(1) - confusion[:-1].sum(1)
        confusion[-1, :-1] = counts[:, own].sum(0) - confusion[:, :-1].sum(0)
    judged = [own.index(index) for index in classes_to_judge_by(task) or own]
    return mean_score(class_iou(confusion)[judged]) or 0
