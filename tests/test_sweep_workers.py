"""Sweeps as a user starts them: from a shell, in a folder with a plug-in."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
from helpers import TINY
from null_gpu import needs_null_gpu, on_null_gpu

from cisseg import load_results

PLUGIN = '''
import os
import time
from pathlib import Path

from cisseg.strategies import Strategy


class Witness(Strategy):
    """Notes its process and device in the second task. While a file `slow` exists, it dawdles."""

    def begin_task(self, task):
        self.index = task.index

    def losses(self, step):
        if self.index == 1:
            Path(f"trained-{os.getpid()}-{step.logits.device}").touch()
            time.sleep(0.2 * Path("slow").exists())
        return {}
'''

# Python's -P keeps the working folder off sys.path, as the `cisseg` command does.
PARENT = """
import json, os, sys
import torch
from cisseg.cli import main
code = main(sys.argv[1:])
facts = {"pid": os.getpid(), "cuda": torch.cuda.is_initialized(), "code": code}
open("parent.json", "w").write(json.dumps(facts))
"""


@pytest.fixture
def sweep(data, tmp_path, monkeypatch):
    """Python's arguments for a sweep in `tmp_path`."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "local_plugin.py").write_text(PLUGIN)
    (tmp_path / "sweep.yaml").write_text("methods: [class_inc/cil]")
    places = ["--config", "sweep.yaml", "--data", str(data), "--out", "out"]
    return ["-P", "-c", PARENT, "sweep", *places, *TINY, "strategies=[cil, local_plugin:Witness]"]


def witnesses(folder):
    """(process, device) of each run."""
    notes = (path.name.split("-") for path in folder.glob("trained-*"))
    return [(int(pid), device) for _, pid, device in notes]


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGHUP], ids=lambda number: number.name)
def test_a_worker_saves_and_ends_with_its_parent(sweep, tmp_path, number):
    (tmp_path / "slow").touch()
    command = [sys.executable, *sweep, "workers=2", "train.epochs=50"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as parent:
        try:
            wait_for(lambda: witnesses(tmp_path) or parent.poll() is not None)
            (checkpoint,) = tmp_path.glob("out/*/seed0/checkpoint.pt")
            before = checkpoint.read_bytes()
            parent.send_signal(number)
            # The worker holds the other end of this pipe for as long as it lives.
            _, log = parent.communicate(timeout=15)
        except subprocess.TimeoutExpired:
            os.kill(witnesses(tmp_path)[0][0], signal.SIGKILL)
            raise
    assert checkpoint.read_bytes() != before
    assert len(load_results(checkpoint.parent)[0].stages) == 1
    assert "Traceback" not in log
    assert "class_inc-cil/seed0: " in log  # Only a worker's lines begin so.


@needs_null_gpu
@pytest.mark.parametrize(
    ("cards", "devices"), [(1, ["cuda:0", "cuda:0"]), (2, ["cuda:0", "cuda:1"])]
)
@pytest.mark.slow
def test_each_gpu_run_has_a_process_of_its_own(sweep, tmp_path, cards, devices):
    options = on_null_gpu(*sweep, "device=auto", "seeds=[0,1]", NULLGPU_COUNT=cards)
    done = subprocess.run(**options, capture_output=True, check=True)
    parent = json.loads((tmp_path / "parent.json").read_text())
    assert parent["code"] == 0, done.stderr
    assert not parent["cuda"]
    runs = witnesses(tmp_path)
    assert sorted(device for _, device in runs) == devices
    assert len({parent["pid"], *(pid for pid, _ in runs)}) == 3


@needs_null_gpu
@pytest.mark.parametrize(
    ("fault", "cause"),
    [({"NULLGPU_OLD_DRIVER": 1}, "driver is too old"), ({"NULLGPU_SM": 61}, "capability 6.1")],
)
def test_an_unusable_card_stops_a_sweep_with_one_error(sweep, tmp_path, fault, cause):
    options = on_null_gpu(*sweep, "device=auto", "seeds=[0,1]", **fault)
    log = subprocess.run(**options, capture_output=True, check=True).stderr
    assert log.startswith("error: ")
    assert log.count(cause) == 1
    assert log.endswith("device=cpu.\n")
    assert not (tmp_path / "out").exists()


def test_a_missing_card_stops_only_a_sweep_that_has_work(sweep, cli):
    arguments = [*sweep[3:], "strategies=[cil]"]
    error = cli(*arguments, "device=cuda:99", fails=True)
    assert "There is no cuda:99" in error
    assert "runs failed" not in error
    assert cli(*arguments) == cli(*arguments, "device=cuda:99")
    assert "There is no cuda:99" in cli(*arguments, "device=cuda:99", "train.lr=1", fails=True)
