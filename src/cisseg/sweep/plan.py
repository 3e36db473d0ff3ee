"""Expands a sweep's file into validated runs."""

import copy
import itertools
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt

from cisseg.config import Config, Layers, find_config, read_yaml, validate
from cisseg.config.schema import as_list
from cisseg.errors import CissegError
from cisseg.files import digest
from cisseg.settings import Settings

_MAX_RUNS = 10_000

Grid = dict[str, Annotated[list[Any], Field(min_length=1)]]


class Method(Settings):
    config: Annotated[list[str], BeforeValidator(as_list)]
    """Its config file, or several."""
    grid: Grid = Field(default_factory=dict)
    """Dotted key → the values to try for this method alone."""


class SweepPlan(Settings):
    methods: Annotated[
        list[
            Annotated[Method, BeforeValidator(lambda m: {"config": m} if isinstance(m, str) else m)]
        ],
        Field(min_length=1),
    ]
    """Config names, or mappings of `config` and `grid`."""
    configs: Annotated[list[str], BeforeValidator(as_list)] = Field(default_factory=list)
    """Files that override every method, such as a benchmark. Further `--config`s add to them."""
    seeds: Annotated[list[NonNegativeInt], BeforeValidator(as_list), Field(min_length=1)] = Field(
        default_factory=lambda: [0]
    )
    """Every method runs with each."""
    grid: Grid = Field(default_factory=dict)
    """Dotted key → the values to try for every method."""
    split: Annotated[str, Field(pattern="^(val|holdout)$")] = "val"
    """What the closing table shows. A sweep that chooses a setting must say `holdout`."""
    workers: PositiveInt | None = None
    """Runs at a time. Default: one for each visible GPU, or one."""
    slurm: dict[str, Any] | None = None
    """Submit to Slurm with these parameters of submitit; see [clusters](clusters.md#slurm)."""


class Job(NamedTuple):
    folder: Path
    """Relative to the sweep's."""
    config: Config


def load_sweep(files: Sequence[str], overrides: Sequence[str] = ()) -> tuple[SweepPlan, list[Job]]:
    """The first file is the sweep. Overrides of its own keys change it; others go to every run."""
    path = find_config(files[0])
    if not {"methods", "base"} & read_yaml(path).keys():
        raise CissegError(
            f"{path} lists no `methods`. The first --config must be the sweep's file."
        )
    layers, run_overrides = Layers(), []
    layers.add_file(path)
    for override in overrides:
        key = re.split(r"[.=]", override)[0]
        if key == "seed":
            raise CissegError("A sweep takes `seeds`, as in 'seeds=[0,1,2]'.")
        if key in SweepPlan.setting_names():
            layers.add_override(override)
        else:
            run_overrides.append(override)
    plan = validate(SweepPlan, layers)
    fixed = {override.partition("=")[0].strip() for override in run_overrides}
    grids = [
        {key: values for key, values in (plan.grid | method.grid).items() if key not in fixed}
        for method in plan.methods
    ]
    if len(plan.seeds) * sum(math.prod(map(len, grid.values())) for grid in grids) > _MAX_RUNS:
        raise CissegError(f"{path} describes more than {_MAX_RUNS:,} runs. Split it.")

    shared = [find_config(name, layers.folder("configs")) for name in plan.configs]
    shared += [find_config(name) for name in files[1:]]
    jobs: dict[Path, Job] = {}
    for method, grid in zip(plan.methods, grids, strict=True):
        own = [find_config(name, layers.folder("methods")) for name in method.config]
        inherited = Layers()
        for file in own + shared:
            inherited.add_file(file)
        for values in itertools.product(*grid.values()):
            point = dict(zip(grid, values, strict=True))
            for seed in plan.seeds:
                run = copy.deepcopy(inherited)
                run.add({**point, "seed": seed}, str(path))
                for override in run_overrides:
                    run.add_override(override)
                job = Job(_folder(method.config, point) / f"seed{seed}", validate(Config, run))
                if jobs.setdefault(job.folder, job) != job:
                    raise CissegError(f"{path}: two different runs would share {job.folder}.")
    # Seed by seed, so that an unfinished sweep already has a whole table.
    return plan, sorted(jobs.values(), key=lambda job: plan.seeds.index(job.config.seed))


def _folder(configs: list[str], point: dict[str, Any]) -> Path:
    parts = [name.removesuffix(".yaml").removeprefix("configs/") for name in configs]
    parts += [f"{key.rpartition('.')[2]}={value}" for key, value in point.items()]
    name = re.sub(r"[^\w.=,+-]+", "-", ",".join(parts)).strip(".-")
    return Path(name if len(name) <= 100 else f"{name[:80]}-{digest(name)}")
