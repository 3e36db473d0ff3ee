"""A run is never lost, overwritten or changed by an interruption."""

import errno
import json
import os
import shutil
import signal

import pytest
import torch
from filelock import FileLock
from helpers import (
    METHODS,
    ROOT,
    assert_same_weights,
    matrices,
    run_python,
    signal_at,
    train_cil,
    trainer,
)
from plugins import Confident, Explodes
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cisseg import TensorBoard, load_model, load_results
from cisseg.engine import loop
from cisseg.errors import CissegError, Interrupted
from cisseg.models import ERFNet
from cisseg.runs.tensors import load_tensors
from cisseg.strategies import CIL, EWC, FT, MiB, Strategy


class Counts(Strategy):
    """Changes its state in begin_task and in every step."""

    def begin_task(self, task):
        self.state["n"] = self.state.get("n", torch.zeros((), device=task.device)) + 100

    def losses(self, step):
        return {"drift": 1e-3 * self.state["n"].add_(1).clone() * step.logits.mean()}


@pytest.mark.parametrize(
    ("strategies", "model"),
    [*((s, None) for s in METHODS.values()), ([Counts()], None), (METHODS["cil_replay"], ERFNet())],
    ids=[*METHODS, "stateful", "erfnet"],
)
def test_an_interrupted_run_ends_with_the_same_weights(classes, strategies, model, tmp_path):
    options = {"model": model, "epochs": 3, "holdout_every": 1, "reuse_first_task": False}
    whole = trainer(classes, strategies, **options)
    expected = whole.fit()
    for task, step, number in (
        (0, 2, signal.SIGINT),
        (1, 0, signal.SIGTERM),
        (2, 1, signal.SIGHUP),
        (2, 3, signal.SIGTERM),
    ):
        with signal_at(task, step, number), pytest.raises(Interrupted):
            trainer(classes, strategies, out=tmp_path, **options).fit()
        assert load_tensors(tmp_path / "checkpoint.pt")["training"]["progress"]["step"] == step + 1
    resumed = trainer(classes, strategies, out=tmp_path, **options)
    assert matrices(resumed.fit()) == matrices(expected)
    assert_same_weights(whole.network, resumed.network)
    assert sorted(path.name for path in tmp_path.rglob("*.pt")) == [
        "state.pt",
        "task1.pt",
        "task2.pt",
        "task3.pt",
    ]


@pytest.mark.slow
def test_sigkill_at_random_moments():
    assert (
        "ended identically after 6 kills"
        in run_python(ROOT / "scripts/kill_test.py", "--kills", 6).stdout
    )


def test_early_stopping_keeps_the_best_weights_across_a_resume(classes, tmp_path, monkeypatch):
    scores, snapshots = iter([1, 5, 4, 3, 9]), []

    def scripted(predictor, *_):
        snapshots.append(predictor.network.encoder[0].weight.clone())
        return next(scores)

    monkeypatch.setattr(loop, "stopping_score", scripted)
    monkeypatch.setattr(loop, "classes_to_judge_by", lambda task: task.classes)
    joint = classes.joint()
    options = {
        "epochs": 9,
        "batch_size": len(joint.tasks[0].train),
        "holdout_every": 1,
        "patience": 2,
        "precision": "fp32",
    }
    with signal_at(0, 2), pytest.raises(Interrupted):
        trainer(joint, out=tmp_path, **options).fit()
    resumed = trainer(joint, out=tmp_path, **options)
    (stage,) = resumed.fit().stages
    assert (stage["steps"], stage["kept_step"]) == (4, 2)
    assert torch.equal(resumed.network.encoder[0].weight, snapshots[1])


def test_moving_is_no_change_and_other_settings_are_refused(data, tmp_path, cli):
    def train(data, out, *more, fails=False):
        return cli(*train_cil(data, out), *more, fails=fails)

    expected = train(data, tmp_path / "whole")
    with signal_at(1, 0):
        assert "The same command resumes" in train(data, tmp_path / "a", fails=True)
    assert "CIL (unfinished)" in cli("eval", tmp_path / "a")
    moved, run = (
        shutil.copytree(data / "cityscapes", tmp_path / "moved"),
        (tmp_path / "a").rename(tmp_path / "b"),
    )
    before = {path: path.read_bytes() for path in run.rglob("*.*")}
    error = train(moved, run, "train.lr=0.5", "seed=1", fails=True)
    assert "train.lr: 0.02 → 0.5" in error
    assert "seed: 0 → 1" in error
    assert "other images or labels" in train(moved, run, "scenario.split_seed=1", fails=True)
    assert {path: path.read_bytes() for path in run.rglob("*.*")} == before
    assert train(moved, run, "device=auto", "train.data_on_device=true") == expected
    finished = {path: path.read_bytes() for path in run.rglob("*.*")}
    assert train(data, run) == expected
    assert {path: path.read_bytes() for path in run.rglob("*.*")} == finished


def test_a_folder_in_use_or_with_other_files_is_refused(classes, tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(CissegError, match="Another process"):
        trainer(classes, out=tmp_path).fit()
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(CissegError, match="holds other files"):
        trainer(classes, out=tmp_path).fit()


def test_a_non_finite_loss_is_named_and_the_last_good_checkpoint_stays(classes, tmp_path):
    with pytest.raises(CissegError, match="'fuse' is nan at step 6 of task S2"):
        trainer(
            classes,
            [Explodes(after=5)],
            out=tmp_path,
            epochs=9,
            holdout_every=1,
            checkpoint_seconds=0,
        ).fit()
    training = load_tensors(tmp_path / "checkpoint.pt")["training"]
    assert 0 < training["progress"]["step"] <= 5
    assert all(weight.isfinite().all() for weight in training["weights"].values())


@pytest.mark.parametrize(
    ("owner", "name", "error", "remedy"),
    [
        (os, "fsync", OSError(errno.ENOSPC, "No space left on device"), "free some space"),
        (TensorBoard, "end_step", torch.OutOfMemoryError(), "data_on_device=false"),
        (TensorBoard, "end_step", None, "lower train.batch_size"),
    ],
)
def test_running_out_gets_a_remedy_and_loses_nothing(
    classes, tmp_path, monkeypatch, owner, name, error, remedy
):
    def fail(*_):
        raise error or torch.empty(2**60, dtype=torch.uint8)

    with signal_at(1, 1), pytest.raises(Interrupted):
        trainer(classes, [CIL()], out=tmp_path).fit()
    with monkeypatch.context() as patched, pytest.raises(CissegError, match=remedy):
        patched.setattr(owner, name, fail)
        trainer(classes, [CIL()], out=tmp_path).fit()
    assert matrices(trainer(classes, [CIL()], out=tmp_path).fit()) == matrices(
        trainer(classes, [CIL()]).fit()
    )


def test_loading_a_run_runs_no_code_from_it_and_notices_damage(runs, tmp_path, monkeypatch):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    run = shutil.copytree(runs / "class_inc-cil/seed0", tmp_path / "run")
    torch.save({"format": 1, "weights": Payload()}, run / "weights/task3.pt")
    content = bytearray((run / "weights/task2.pt").read_bytes())
    content[
        content.index(load_model(run, "S2").network.encoder[0].bias.detach().numpy().tobytes())
    ] ^= 1
    (run / "weights/task2.pt").write_bytes(content)
    for task in ("S2", "S3"):
        with pytest.raises(CissegError, match="is damaged, or holds more than tensors"):
            load_model(run, task)
    (run / "smuggled.py").write_text(f"import os; os.mkdir({str(tmp_path / 'ran')!r})")
    (run / "run.json").write_text((run / "run.json").read_text().replace("plugins:", "smuggled:"))
    monkeypatch.syspath_prepend(run)
    with pytest.raises(CissegError, match="runs no code"):
        load_model(run, "S1")
    assert not (tmp_path / "ran").exists()


def test_the_first_task_is_reused_only_where_it_would_be_the_same(classes, domains, cache, caplog):
    caplog.set_level("INFO", "cisseg")

    def reuses(strategies, scenario=classes, model=None, **options):
        caplog.clear()
        fitted = trainer(scenario, strategies, model or ERFNet(), **{"epochs": 1} | options)
        fitted.results = fitted.fit()
        return "reusing" in caplog.text, fitted

    assert not reuses([FT()])[0]
    for strategies in ([CIL()], [EWC(max_images=2)]):
        (reused, first), (trained, second) = (
            reuses(strategies),
            reuses(strategies, reuse_first_task=False),
        )
        assert (reused, trained) == (True, False)
        assert_same_weights(first.network, second.network)
        assert matrices(first.results) == matrices(second.results)
    for change in (
        {"seed": 1},
        {"lr": 0.01},
        {"class_weights": 1.1},
        {"scenario": domains},
        {"model": ERFNet(dropout=0)},
        {"strategies": [MiB()]},
        {"strategies": [CIL(), Confident()]},
    ):
        assert not reuses(**{"strategies": [CIL()]} | change)[0], change


def test_tensorboard_gets_losses_rate_holdout_and_pictures(runs):
    events = EventAccumulator(str(runs / "class_inc-cil/seed0/tensorboard")).Reload()
    assert {"loss/ce", "loss/kd", "lr", "holdout_miou/S1", "holdout_miou/S3", "val_miou/S1"} <= set(
        events.Tags()["scalars"]
    )
    assert "holdout/S2" in events.Tags()["images"]
    stages = json.loads((runs / "class_inc-cil/seed0/results.json").read_text())["stages"]
    assert events.Scalars("lr")[-1].step == sum(stage["steps"] for stage in stages)
    assert events.Scalars("val_miou/all")[-1].value == pytest.approx(
        load_results(runs / "class_inc-cil/seed0")[0].miou()
    )
