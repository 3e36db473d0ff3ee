"""From a config to a trained run."""

from pathlib import Path
from typing import Any

from cisseg.config import Config
from cisseg.data import Scenario
from cisseg.data.plan import data_folder
from cisseg.engine import Trainer
from cisseg.results import Results
from cisseg.runs.folder import RunFolder
from cisseg.runtime.hardware import Hardware


def train(config: Config, data: str | Path | None = None, out: str | Path | None = None) -> Results:
    """What `cisseg train` does: run `config`, or continue the run in `out` that is its beginning.

    Args:
        config: From `load_config`.
        data: The folder of datasets. Default: `$CISSEG_DATA`, or `./data`. The training images of
            tasks that the run has finished may be gone.
        out: The run's folder. Without one, nothing is stored.
    """
    # These fail at once, whereas decoding a dataset takes minutes.
    Hardware.choose(config.device)
    config.model.pretrained_identity()
    out = None if out is None else Path(out).expanduser()
    RunFolder(out).refuse_foreign()
    data = data_folder(data).absolute()
    return trainer_for(config, config.scenario.build(data, **stored_tasks(out)), data, out).fit()


def stored_tasks(out: Path | None) -> dict[str, Any]:
    """The arguments with which `ScenarioPlan.build` can do without finished tasks' files."""
    run = RunFolder(out)
    record = run.load_record()
    return {
        "earlier": record and record | {"frames": run.load_frames()},
        "finished": len(run.load_results()["stages"]),
    }


def trainer_for(config: Config, scenario: Scenario, data: Path, out: str | Path | None) -> Trainer:
    """For a `scenario` that has been built from `config` and the folder `data`."""
    return Trainer(
        config.model,
        scenario,
        config.strategies,
        config.train,
        seed=config.seed,
        device=config.device,
        out=out,
        name=config.name,
        callbacks=config.callbacks,
        config={**config.to_dict(), "data": str(data)},
    )
