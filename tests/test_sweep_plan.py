"""A sweep's file expands into the runs that it names, and no others."""

import pytest
from helpers import ROOT

from cisseg.errors import CissegError
from cisseg.results.published_figures import FIELD_PROTOCOLS
from cisseg.strategies.combinations import method_title
from cisseg.sweep import load_sweep


@pytest.fixture
def jobs(tmp_path):
    def expand(text, *overrides):
        (tmp_path / "sweep.yaml").write_text(text)
        return load_sweep([str(tmp_path / "sweep.yaml")], overrides)[1]

    return expand


@pytest.mark.parametrize(
    "text",
    [
        "methods: [class_inc/ft]\ngrid: {seed: [1, 2]}",
        "methods: [{config: class_inc/ft, grid: {seed: [1]}}]",
    ],
)
def test_a_seed_in_a_grid_is_refused(jobs, text):
    with pytest.raises(CissegError, match=r"seeds: \[1, 2\]"):
        jobs(text)


def test_a_configs_seed_counts_unless_the_sweep_has_seeds(jobs, tmp_path):
    (tmp_path / "mine.yaml").write_text("base: class_inc/ft\nseed: 7")
    assert [(job.folder.name, job.config.seed) for job in jobs("methods: [mine]")] == [("seed7", 7)]
    both = jobs("methods: [mine, class_inc/cil]", "seeds=[2,1]")
    assert [job.config.seed for job in both] == [2, 2, 1, 1]


@pytest.mark.parametrize(
    ("grid", "overrides"),
    [
        ("{train.lr: [0.1, 1e-1]}", []),
        ("{train.lr: [0.1, 0.2]}", ["train={lr: 0.3}"]),
        ("{strategies.0.weight: [1, 2]}", ["strategies=[cil]"]),
        ("{strategies.0.weight: [1, 2], strategies: [[cil]]}", []),
        ("{train.compile: [true, false]}", []),
        ("{device: [auto, cpu]}", []),
        ("{name: [a, b]}", []),
    ],
)
def test_grid_points_that_are_one_run_are_refused(jobs, grid, overrides):
    with pytest.raises(CissegError, match="would be the same run"):
        jobs(f"methods: [class_inc/lwf]\ngrid: {grid}", *overrides)


def test_methods_that_an_override_makes_one_are_refused(jobs):
    with pytest.raises(CissegError, match="would be the same run"):
        jobs("methods: [class_inc/lwf, class_inc/ft]", "strategies=[cil]")


def test_the_command_line_fixes_a_grids_key(jobs):
    (job,) = jobs("methods: [class_inc/ft]\ngrid: {train.lr: [1, 2]}", "train.lr=3")
    assert job.config.train.lr == 3


def test_tuning_without_a_holdout_is_refused_before_training(jobs):
    with pytest.raises(CissegError, match="holdout above 0"):
        jobs("methods: [class_inc/ft]\nsplit: holdout", "scenario.holdout=0")


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/sweeps/*.yaml")), ids=lambda p: p.stem)
def test_every_shipped_sweep_expands(path):
    plan, jobs = load_sweep([str(path)])
    assert len(jobs) >= len(plan.methods) * max(1, len(plan.protocols))


@pytest.mark.parametrize(("dataset", "protocols"), [("voc", 7), ("ade20k", 3)])
def test_the_fields_sweeps_cross_six_methods_with_each_protocol(dataset, protocols):
    found = {}
    for _, config in load_sweep([f"sweeps/{dataset}"])[1]:
        plan = config.scenario
        protocol = (plan.datasets[0].domain, plan.split, *(len(t.classes) for t in plan.tasks))
        found.setdefault(protocol, []).append(method_title(config.strategies, plan.joint))
        assert (config.train.lr, config.train.batch_size, config.model.depth) == (0.01, 24, 101)
    methods = ["Joint", "FT", "MiB", "PLOP", "MiB+EWF", "DKD"]
    assert list(found.values()) == [methods] * protocols
    for (name, _), sizes in FIELD_PROTOCOLS.items():
        assert name != dataset or (name, "overlapped", *sizes) in found
