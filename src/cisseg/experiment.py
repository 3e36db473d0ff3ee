"""From a config to a trained run."""

from pathlib import Path

from cisseg.config import Config
from cisseg.data import Scenario
from cisseg.data.plan import data_folder
from cisseg.engine import Trainer
from cisseg.results import Results
from cisseg.runs.folder import refuse_foreign_folder
from cisseg.runtime.hardware import Hardware


def train(config: Config, data: str | Path | None = None, out: str | Path | None = None) -> Results:
    """What `cisseg train` does: run `config`, or resume it if `out` holds its beginning."""
    # These fail at once, whereas decoding a dataset takes minutes.
    Hardware.choose(config.device)
    config.model.pretrained_identity()
    if out is not None:
        refuse_foreign_folder(Path(out).expanduser())
    folder = data_folder(data).absolute()
    return trainer_for(config, config.scenario.build(folder), folder, out).fit()


def trainer_for(config: Config, scenario: Scenario, data: Path, out: str | Path | None) -> Trainer:
    return Trainer(
        config.model,
        scenario,
        config.strategies,
        config.train,
        seed=config.seed,
        device=config.device,
        out=out,
        name=config.name,
        config={**config.to_dict(), "data": str(data)},
    )
