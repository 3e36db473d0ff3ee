"""Scores a run's finished tasks, and keeps those scores in step with its scenario."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cisseg.data import Images, Scenario
from cisseg.evaluation.predictor import Predictor
from cisseg.evaluation.samples import sample_pictures
from cisseg.evaluation.scores import Split, learned_subsets, matrices
from cisseg.files import digest
from cisseg.models import Segmenter
from cisseg.runs.folder import RunFolder
from cisseg.runtime.hardware import Hardware

log = logging.getLogger(__name__)

Stage = dict[str, Any]
_SPLITS: tuple[Split, ...] = ("val", "holdout")


@dataclass
class Scorer:
    """Fills in a stage's `learned`, `val` and `holdout`; `scored` identifies their images."""

    scenario: Scenario
    hardware: Hardware
    folder: RunFolder

    def score(self, index: int, network: Segmenter) -> Stage:
        """For the task at `index`, which `network` has just finished."""
        predictor = Predictor(network, self.hardware)
        stage = {"learned": predictor.learned, "val": {}, "holdout": {}, "scored": {}}
        self._fill(index, stage, predictor)
        return stage

    def update(self, index: int, stage: Stage, load: Callable[[], Segmenter]) -> None:
        """Score what appended tasks have added, as a longer run would have."""
        stage["name"] = self.scenario.tasks[index].name
        stage.setdefault("scored", {})
        for domain in stage["val"].keys() - self.scenario.val.keys():
            for split in _SPLITS:
                stage[split].pop(domain, None)
                stage["scored"].pop(f"{split}/{domain}", None)
        if self._missing(stage):
            log.info("%s: scoring its weights for the scenario as it is now", stage["name"])
            self._fill(index, stage, Predictor(load(), self.hardware))

    def _fill(self, index: int, stage: Stage, predictor: Predictor) -> None:
        for split, domain, images, fingerprint in self._missing(stage):
            stage[split][domain] = matrices(predictor, self.scenario, images)
            stage["scored"][f"{split}/{domain}"] = fingerprint
            if split == "val" and self.folder.writes:
                # The same images after every task, so that a report can show them side by side.
                shown = self.scenario.val[domain]
                pictures = sample_pictures(predictor, shown, self.scenario.classes)
                self.folder.save_samples(index, list(self.scenario.val).index(domain), pictures)

    def _missing(self, stage: Stage) -> list[tuple[Split, str, Images, str]]:
        subsets = learned_subsets(self.scenario, stage["learned"])
        wanted = [
            (split, domain, images, digest([images.fingerprint, subsets]))
            for split in _SPLITS
            for domain, images in self.scenario.scored(split, stage["learned"]).items()
        ]
        return [w for w in wanted if stage["scored"].get(f"{w[0]}/{w[1]}") != w[3]]
