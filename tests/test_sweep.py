import json

import pytest
from helpers import QUICK, TINY, matrices, train_cil

from cisseg import TensorBoard, load_results


@pytest.fixture
def sweep(data, tmp_path, cli):
    def run(text, *overrides, fails=False):
        (tmp_path / "sweep.yaml").write_text(text)
        arguments = ["--config", tmp_path / "sweep.yaml", "--data", data, "--out", tmp_path / "out"]
        return cli("sweep", *arguments, *overrides, fails=fails)

    return run


def test_it_trains_the_first_task_once_and_skips_finished_runs(sweep, cache, monkeypatch):
    steps = []
    monkeypatch.setattr(TensorBoard, "end_step", lambda _, *position: steps.append(position))
    text = """
    methods: [class_inc/ft, {config: class_inc/lwf, grid: {strategies.0.weight: [1, 1e1]}}]
    split: holdout
    """
    table = sweep(text, *QUICK, "device=cpu")
    assert [steps.count((task, 1)) for task in range(3)] == [1, 3, 3]
    assert all(word in table for word in ("hold-out", "LwF (weight=1)", "LwF (weight=10)"))
    steps.clear()
    assert sweep(text, *QUICK, "device=cpu") == table
    assert steps == []
    assert "train.lr: 0.0004 → 0.1" in sweep(text, *QUICK, "train.lr=0.1", fails=True)


@pytest.mark.parametrize(
    ("workers", "strategy", "reason"),
    [(1, "Explodes", "'fuse' is nan"), (2, "Crashes", "exit code -9")],
)
def test_it_carries_on_past_a_failed_run(sweep, tmp_path, workers, strategy, reason):
    text = f"methods: [class_inc/cil]\ngrid:\n  strategies: ['plugins:{strategy}', cil]"
    error = sweep(text, *TINY, f"workers={workers}", fails=True)
    assert "1 of 2 runs failed" in error
    assert reason in error
    assert [run.method for run in load_results(tmp_path / "out") if run.finished] == ["CIL"]


def test_every_run_is_validated_before_any_trains(sweep, tmp_path):
    assert "Did you mean 'lr'" in sweep(
        "methods: [class_inc/cil]\ngrid: {train.lrr: [1]}", fails=True
    )
    assert "Did you mean 'class_inc/ft'" in sweep(
        "methods: [class_inc/cil, class_inc/fft]", *TINY, fails=True
    )
    assert not (tmp_path / "out").exists()


def test_a_preempted_job_is_requeued_and_resumes(sweep, data, tmp_path, cli):
    marker = tmp_path / "signalled"
    signal = {"name": "plugins:SignalsOnce", "marker": str(marker), "name_of_signal": "SIGUSR2"}
    strategies = f"strategies=[cil, {signal}]"
    sweep(
        "methods: [class_inc/cil]\nslurm: {cluster: local, gpus_per_node: 0, timeout_min: 5}",
        *TINY,
        strategies,
    )
    assert marker.exists()
    logs = "".join(path.read_text() for path in (tmp_path / "out/slurm").glob("*log*"))
    assert "1 of 3 tasks are done" in logs
    cli(*train_cil(data, tmp_path / "whole"), strategies)
    requeued, whole = load_results(tmp_path / "out", tmp_path / "whole")
    assert matrices(requeued) == matrices(whole)


def test_recomputing_gives_the_stored_scores(runs, cli):
    for split in ("val", "holdout"):
        stored, again = (
            json.loads(cli("eval", runs, "--format", "json", "--split", split, *more))
            for more in ([], ["--recompute"])
        )
        assert len(stored) == 2 * (9 + 9 + 4)
        assert stored == again
