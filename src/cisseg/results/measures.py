"""Continual-learning measures and costs. All scores come from the all-class matrices."""

import numpy as np
from numpy.typing import NDArray

from cisseg.metrics import mean_score
from cisseg.results.scores import Scores


def score_matrix(run: Scores, split: str = "val") -> NDArray[np.float64]:
    """Entry (i, j): after task i, the mIoU of task j's classes in task j's domain."""
    tasks, scores = run.scenario["tasks"], []
    for after in range(len(run.tasks)):
        iou = {domain: run.class_iou(domain, after, split) for domain in run.domains}
        scores.append([mean_score(iou[task["domain"]][task["classes"]]) for task in tasks])
    return np.array(scores, dtype=np.float64)


def forgetting(run: Scores, split: str = "val") -> float | None:
    """Over all tasks but the last: the best score since it was learned, less the final one."""
    histories = _histories(run, split)
    return mean_score([np.nanmax(scores[:-1]) - scores[-1] for scores in histories])


def backward_transfer(run: Scores, split: str = "val") -> float | None:
    """Over all tasks but the last: the final score, less the one right after the task."""
    return mean_score([scores[-1] - scores[0] for scores in _histories(run, split)])


def _histories(run: Scores, split: str) -> list[NDArray[np.float64]]:
    """Each earlier task's scores since it was learned. None at all if a domain's images are gone.

    A mean over the remaining tasks would pass for one over all of them.
    """
    for position, task in enumerate(run.scenario["tasks"][: len(run.tasks) - 1]):
        if any(task["domain"] not in stage[split] for stage in run.packed_stages[position:]):
            return []
    scores = score_matrix(run, split)
    histories = [scores[task:, task] for task in range(len(scores) - 1)]
    return [history for history in histories if not np.isnan(history[:-1]).all()]


def scores_over_tasks(run: Scores, split: str = "val") -> NDArray[np.float64]:
    """After each task, the mIoU of the classes learned so far, over the domains seen so far."""
    scores = []
    for after in range(len(run.tasks)):
        tasks = run.scenario["tasks"][: None if run.is_joint else after + 1]
        seen = list(dict.fromkeys(task["domain"] for task in tasks))
        scores.append(run.mean_over_domains(seen, after, split))
    return np.array(scores, dtype=np.float64)


def mean_over_steps(run: Scores, split: str = "val") -> float | None:
    """The mean of `scores_over_tasks`, if every task has one. Joint training has no steps."""
    scores = scores_over_tasks(run, split)
    return None if run.is_joint or np.isnan(scores).any() else mean_score(scores)


def class_forgetting(
    run: Scores, domain: str | None = None, split: str = "val"
) -> NDArray[np.float64]:
    """For each class, its best IoU before the last task, less its final one."""
    history = np.array([run.class_iou(domain, after, split) for after in range(len(run.tasks))])
    return np.fmax.reduce(history[:-1], initial=np.nan) - history[-1]


def measures(run: Scores, joint_score: float | None, split: str = "val") -> dict[str, float | None]:
    """Every measure and cost of a finished run. `joint_score` is joint training's final mIoU."""
    final, stages = run.miou(split=split), run.packed_stages
    return {
        "forgetting": forgetting(run, split),
        "backward_transfer": backward_transfer(run, split),
        "mean_over_steps": mean_over_steps(run, split),
        "share_of_joint": 100 * final / joint_score if joint_score and final is not None else None,
        "minutes": sum(stage["seconds"] for stage in stages) / 60,
        "stored_mb": max(stage["stored_bytes"] for stage in stages) / 1e6,
        "parameters_m": stages[-1]["parameters"] / 1e6,
    }


def kept_steps(run: Scores) -> list[int]:
    """For each finished task, the step whose weights it kept."""
    return [stage.get("kept_step", stage["steps"]) for stage in run.packed_stages]


def lr_scales(run: Scores) -> list[float | None]:
    """For each finished task, the factor that strategies put on the recipe's learning rate."""
    return [
        stage["lr_scale"] if "lr_scale" in stage else _lr_scale_before_format_3(run, position)
        for position, stage in enumerate(run.packed_stages)
    ]


def _lr_scale_before_format_3(run: Scores, position: int) -> float | None:
    """It was not stored, but follows from the built-in strategies' settings."""
    stages, factor = run.packed_stages, 1.0
    for strategy in run.settings["strategies"]:
        if ":" in strategy["name"]:
            return None
        if position:
            factor *= strategy.get("lr_scale", 1) or 1 / 40  # None is a newer name for that.
            if stages[position]["learned"] == stages[position - 1]["learned"]:
                factor *= strategy.get("domain_lr_scale", 1)
    return factor
