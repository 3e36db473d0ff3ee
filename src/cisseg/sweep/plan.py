"""Expands a sweep's file into validated runs."""

import copy
import itertools
import math
import re
from collections.abc import Iterator, Sequence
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
    """An entry of a sweep's `methods`."""

    config: Annotated[list[str], BeforeValidator(as_list)]
    """Its config file, or several."""
    grid: Grid = Field(default_factory=dict)
    """Dotted key → the values to try for this method alone."""


class SweepPlan(Settings):
    """The keys of a sweep's file."""

    methods: Annotated[
        list[
            Annotated[Method, BeforeValidator(lambda m: {"config": m} if isinstance(m, str) else m)]
        ],
        Field(min_length=1),
    ]
    """Config names, or mappings of `config` and `grid`."""
    protocols: Annotated[list[str], BeforeValidator(as_list)] = Field(default_factory=list)
    """Config files, each of which is tried with every method. It follows the method's own."""
    configs: Annotated[list[str], BeforeValidator(as_list)] = Field(default_factory=list)
    """Files that override every method, such as a benchmark. Further `--config`s add to them."""
    seeds: Annotated[list[NonNegativeInt], BeforeValidator(as_list), Field(min_length=1)] = Field(
        default_factory=lambda: [0]
    )
    """Every method runs with each. If they are not given, a `seed` in its configs counts."""
    grid: Grid = Field(default_factory=dict)
    """Dotted key → the values to try for every method."""
    split: Annotated[str, Field(pattern="^(val|holdout)$")] = "val"
    """What the closing table shows. A sweep that chooses a setting must say `holdout`."""
    workers: PositiveInt | None = None
    """Runs at a time. Default: one for each visible GPU, or one."""
    slurm: dict[str, Any] | None = None
    """Submit to Slurm with these parameters of submitit; see [clusters](clusters.md#slurm)."""


class Job(NamedTuple):
    """One run of a sweep."""

    folder: Path
    """Relative to the sweep's."""
    config: Config


def load_sweep(files: Sequence[str], overrides: Sequence[str] = ()) -> tuple[SweepPlan, list[Job]]:
    """Read and check a sweep. Returns its plan and its runs, for `run_sweep`.

    Args:
        files: The sweep's file, and then configs that override every run.
        overrides: `key=value` strings. One of the sweep's own keys changes the sweep; any other
            goes to every run.
    """
    path = find_config(files[0])
    if not {"methods", "base"} & read_yaml(path).keys():
        raise CissegError(
            f"{path} lists no `methods`. The first --config must be the sweep's file."
        )
    layers, run_overrides = Layers(), []
    layers.add_file(path)
    for override in overrides:
        if re.split(r"[.=]", override)[0].strip() in SweepPlan.setting_names():
            layers.add_override(override)
        else:
            run_overrides.append(override)
    plan = validate(SweepPlan, layers)
    grids = _grids(plan, run_overrides, path)

    by_seed: dict[int, dict[Path, Job]] = {}
    for names, grid, inherited in _variants(plan, grids, layers, files[1:]):
        seeds = plan.seeds if "seeds" in layers.values else [inherited.values.get("seed", 0)]
        for values, seed in itertools.product(itertools.product(*grid.values()), seeds):
            point = dict(zip(grid, values, strict=True))
            run = copy.deepcopy(inherited)
            run.add({**point, "seed": seed}, str(path))
            for override in run_overrides:
                run.add_override(override)
            config = validate(Config, run)
            job = Job(_folder(names, point) / f"seed{config.seed}", config)
            if by_seed.setdefault(config.seed, {}).setdefault(job.folder, job) != job:
                raise CissegError(f"{path}: two different runs would share {job.folder}.")
    # Seed by seed, so that an unfinished sweep already has a whole table.
    jobs = [job for own in by_seed.values() for job in own.values()]
    _refuse_twins(jobs, path)
    if plan.split == "holdout" and not all(job.config.scenario.holdout for job in jobs):
        raise CissegError(f"{path} shows the hold-out, so it needs a scenario.holdout above 0.")
    return plan, jobs


def _grids(plan: SweepPlan, overrides: Sequence[str], path: Path) -> list[Grid]:
    """Each method's grid, without the keys that the command line fixes."""
    fixed = {override.partition("=")[0].strip() for override in overrides}
    grids = [plan.grid | method.grid for method in plan.methods]
    if "seed" in fixed or any("seed" in grid for grid in grids):
        raise CissegError(
            "A sweep takes `seeds`, and no `seed` in a grid or on the command line. Write "
            "`seeds: [1, 2]` in its file, or 'seeds=[1,2]'."
        )
    grids = [{key: values for key, values in grid.items() if key not in fixed} for grid in grids]
    points = sum(math.prod(map(len, grid.values())) for grid in grids)
    if points * len(plan.seeds) * max(1, len(plan.protocols)) > _MAX_RUNS:
        raise CissegError(f"{path} describes more than {_MAX_RUNS:,} runs. Split it.")
    return grids


def _variants(
    plan: SweepPlan, grids: list[Grid], layers: Layers, more: Sequence[str]
) -> Iterator[tuple[list[str], Grid, Layers]]:
    """For each protocol and method: the names of their configs, the grid and the settings."""
    shared = [find_config(name, layers.folder("configs")) for name in plan.configs]
    shared += [find_config(name) for name in more]
    for protocol in [[name] for name in plan.protocols] or [[]]:
        for method, grid in zip(plan.methods, grids, strict=True):
            own = [find_config(name, layers.folder("methods")) for name in method.config]
            own += [find_config(name, layers.folder("protocols")) for name in protocol]
            settings = Layers()
            for file in own + shared:
                settings.add_file(file)
            yield method.config + protocol, grid, settings


def _refuse_twins(jobs: Sequence[Job], path: Path) -> None:
    """Two folders for one result mean that a difference which the sweep names has no effect."""
    folders: dict[str, Path] = {}
    for folder, config in jobs:
        idle = {"name": None, "device": None, "train": config.train.identity()}
        if (twin := folders.setdefault(digest(config.to_dict() | idle), folder)) != folder:
            raise CissegError(
                f"{path}: {twin} and {folder} would be the same run. What tells them apart is "
                "the same value, changes no result, or is overridden by a later grid key, config "
                "or key=value."
            )


def _folder(configs: list[str], point: dict[str, Any]) -> Path:
    parts = [name.removesuffix(".yaml").removeprefix("configs/") for name in configs]
    parts += [f"{key.rpartition('.')[2]}={value}" for key, value in point.items()]
    name = re.sub(r"[^\w.=,+-]+", "-", ",".join(parts)).strip(".-")
    return Path(name if len(name) <= 100 else f"{name[:80]}-{digest(name)}")
