"""From a scenario's description and a folder of datasets to the scenario."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cisseg.classes import merge_classes
from cisseg.data.build import ScenarioBuilder
from cisseg.data.description import ScenarioDescription
from cisseg.data.scenario import Scenario


def data_folder(given: str | Path | None = None) -> Path:
    """The folder of datasets: `given`, else CISSEG_DATA, else ./data."""
    return Path(given or os.environ.get("CISSEG_DATA") or "data").expanduser()


class ScenarioPlan(ScenarioDescription):
    """Datasets, the tasks that they are cut into, and how those are scored."""

    def build(
        self,
        data: str | Path | None = None,
        cache: bool = True,
        earlier: Mapping[str, Any] | None = None,
        finished: int = 0,
    ) -> Scenario:
        """Check and decode the files, and return the `Scenario` that a `Trainer` takes.

        Args:
            data: The folder of datasets. Default: `$CISSEG_DATA`, or `./data`.
            cache: Whether to store the decoded pixels.
            earlier: The record of a run that this scenario continues, with its
                `Scenario.frame_record()` under "frames".
            finished: How many tasks that run has finished. Their training files may be gone.
        """
        builder = ScenarioBuilder(self, data_folder(data), self.classes, cache)
        if self.joint:
            return builder.scenario({}, finished=0).joint()
        return builder.scenario(earlier or {}, finished if earlier else 0)

    def validation(self, data: str | Path | None, classes: Sequence[str]) -> Scenario:
        """The validation images under `data` and no tasks, to score a run that knows `classes`.

        Those come first among the scenario's classes. No training split is needed.
        """
        merged = merge_classes([classes, self.classes])
        return ScenarioBuilder(self, data_folder(data), merged, cache=True).validation()
