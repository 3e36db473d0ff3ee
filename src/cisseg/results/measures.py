"""Continual-learning measures and costs. All scores come from the all-class matrices."""

import numpy as np
from numpy.typing import NDArray

from cisseg.metrics import mean_score, miou
from cisseg.results.run import Results


def score_matrix(run: Results, split: str = "val") -> NDArray[np.float64]:
    """Entry (i, j): after task i, the mIoU of task j's classes in task j's domain."""
    scores = [
        [
            run.group_miou(task["classes"], task["domain"], after, split)
            for task in run.scenario["tasks"]
        ]
        for after in range(len(run.stages))
    ]
    return np.array(scores, dtype=np.float64)


def forgetting(run: Results, split: str = "val") -> float | None:
    """Over all tasks but the last: the best score since it was learned, less the final one."""
    scores = score_matrix(run, split)
    return mean_score([scores[j:-1, j].max() - scores[-1, j] for j in range(len(scores) - 1)])


def backward_transfer(run: Results, split: str = "val") -> float | None:
    """Over all tasks but the last: the final score, less the one right after the task."""
    scores = score_matrix(run, split)
    return mean_score([scores[-1, j] - scores[j, j] for j in range(len(scores) - 1)])


def scores_over_tasks(run: Results, split: str = "val") -> NDArray[np.float64]:
    """After each task, the mIoU of the classes learned so far, over the domains seen so far."""
    scores = []
    for after in range(len(run.stages)):
        seen = {
            task["domain"] for task in run.scenario["tasks"][: None if run.is_joint else after + 1]
        }
        each = [
            miou(run.confusion(domain, after, split)) for domain in run.domains if domain in seen
        ]
        scores.append(np.array(each, dtype=np.float64).mean())
    return np.array(scores)


def class_forgetting(
    run: Results, domain: str | None = None, split: str = "val"
) -> NDArray[np.float64]:
    """For each class, its best IoU before the last task, less its final one."""
    history = np.array([run.class_iou(domain, after, split) for after in range(len(run.stages))])
    return np.fmax.reduce(history[:-1], initial=np.nan) - history[-1]


def measures(
    run: Results, joint_score: float | None, split: str = "val"
) -> dict[str, float | None]:
    final = run.miou(split=split)
    return {
        "forgetting": forgetting(run, split),
        "backward_transfer": backward_transfer(run, split),
        "mean_over_steps": None if run.is_joint else mean_score(scores_over_tasks(run, split)),
        "share_of_joint": 100 * final / joint_score if joint_score and final is not None else None,
        "minutes": sum(stage["seconds"] for stage in run.stages) / 60,
        "stored_mb": max(stage["stored_bytes"] for stage in run.stages) / 1e6,
        "parameters_m": run.stages[-1]["parameters"] / 1e6,
    }
