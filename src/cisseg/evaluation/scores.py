"""The confusion matrices that a run stores."""

from typing import Any, Literal

import numpy as np

from cisseg.classes import VOID
from cisseg.data import Images, Scenario
from cisseg.evaluation.predictor import Predictor

Split = Literal["val", "holdout"]


def score(predictor: Predictor, scenario: Scenario, split: Split) -> dict[str, Any]:
    """The matrices of each domain."""
    domains = scenario.scored(split, predictor.learned)
    return {name: matrices(predictor, scenario, images) for name, images in domains.items()}


def matrices(predictor: Predictor, scenario: Scenario, images: Images) -> dict[str, Any]:
    """Truth × prediction over all learned classes, and over each learned subset's."""
    subsets = learned_subsets(scenario, predictor.learned)
    groups = [predictor.learned, *subsets.values()]
    counts = predictor.count(images, groups)
    if scenario.background is not None:
        future = np.setdiff1d(np.arange(VOID), predictor.learned)
        counts[:, scenario.background] += counts[:, future].sum(1)
    whole, *parts = (
        cells[np.ix_(group, group)].tolist() for cells, group in zip(counts, groups, strict=True)
    )
    return {"all": whole, "subsets": dict(zip(subsets, parts, strict=True))}


def learned_subsets(scenario: Scenario, learned: list[int]) -> dict[str, tuple[int, ...]]:
    """Those that get a matrix of their own. Protocols with a background define none."""
    return {
        name: classes
        for name, classes in scenario.subsets.items()
        if scenario.background is None and len(classes) > 1 and set(classes) <= set(learned)
    }
