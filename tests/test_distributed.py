import subprocess
import sys

import pytest
import torch
from helpers import ROOT, assert_same_weights, matrices, run_python, train_cil
from two_processes import measure

from cisseg import load_model, load_results

TORCHRUN = [
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr=127.0.0.1",
    "--nproc-per-node=2",
]


def test_two_processes_compute_what_one_does(data, tmp_path):
    run_python(*TORCHRUN, ROOT / "tests/two_processes.py", data, tmp_path / "found.pt")
    two, one = torch.load(tmp_path / "found.pt"), measure(data)
    assert "does not divide among 2 processes. Use 2 or 4" in two.pop("refusal")
    assert two.pop("confusion") == one.pop("confusion")
    torch.testing.assert_close(two, one, rtol=1e-3, atol=1e-5)


@pytest.mark.slow
def test_two_processes_resume(data, tmp_path):
    marker = tmp_path / "signalled"
    strategies = (
        f"strategies=[cil, replay, ewc, {{name: 'plugins:SignalsOnce', marker: '{marker}'}}]"
    )

    def train(out):
        settings = ["train.epochs=3", "train.holdout_every=1", strategies]
        return [*TORCHRUN, "-m", "cisseg", *train_cil(data, tmp_path / out), *settings]

    stopped = subprocess.run(
        [sys.executable, *train("resumed")], capture_output=True, text=True, timeout=300
    )
    assert "Stopped after saving" in stopped.stderr
    assert load_results(tmp_path / "resumed")[0].tasks == ["S1"]
    for out in ("resumed", "whole"):
        assert run_python(*train(out)).stdout.count("mIoU") == 1
    resumed, whole = load_results(tmp_path)
    assert matrices(resumed) == matrices(whole)
    assert_same_weights(load_model(resumed).network, load_model(whole).network)
