"""`cisseg check` passes on a sound machine, and each part fails when its fault is planted."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
import torch
from helpers import ROOT, run_python
from null_gpu import needs_null_gpu, on_null_gpu

from cisseg.check import parts, report, run_check
from cisseg.check.parts import Finding, Setting
from cisseg.check.timing import Pace, Stopwatch
from cisseg.engine.optimizer import Optimizer
from cisseg.evaluation.predictor import Predictor
from cisseg.runtime.hardware import Hardware

CHECK = "import sys, cisseg.check; sys.exit(not cisseg.check.run_check('auto', small=True))"


@pytest.fixture
def setting(tmp_path):
    return Setting(Hardware.choose("cpu", "fp32"), tmp_path, small=True)


def verdicts(text):
    return {line[:12].strip(): line[12:21].strip() for line in text.splitlines()[4:] if line}


@pytest.mark.parametrize("part", [parts.precision, parts.resuming, parts.evaluation, parts.step])
def test_parts_pass_on_a_cpu(part, setting, monkeypatch):
    monkeypatch.setattr(parts, "keep_freed_memory", lambda: None)
    finding = part(setting)
    assert finding.verdict == "ok", finding


def test_tf32_does_not_pass_for_fp32(setting, monkeypatch):
    conv2d = torch.nn.functional.conv2d

    def in_tf32(images, weight, **options):
        if images.dtype == torch.float32:  # fp16 has the same ten bits.
            images, weight = images.half().float(), weight.half().float()
        return conv2d(images, weight, **options)

    monkeypatch.setattr(torch.nn.functional, "conv2d", in_tf32)
    assert parts.precision(setting).verdict == "FAILED"


def test_a_lost_optimizer_state_is_beyond_a_gpus_tolerance(setting, monkeypatch):
    monkeypatch.setattr(Optimizer, "load_state", lambda *_: None)
    finding = parts.resuming(setting)
    assert finding.verdict == "FAILED"
    assert float(finding.detail.split()[-1]) > 2 * parts._WEIGHT_ERROR


def test_mirrored_masks_are_found(setting, monkeypatch):
    logits = Predictor.logits
    monkeypatch.setattr(Predictor, "logits", lambda *arguments: logits(*arguments).flip(-1))
    assert parts.evaluation(setting).verdict == "FAILED"


def crashes(setting):
    os.kill(os.getpid(), signal.SIGKILL)


def names_files(setting):
    raise OSError(f"cannot open '{setting.folder}/kernel.so' or {Path.home()}/secret/x.py")


def passes(setting):
    return Finding("ok", "fine", 1.0)


def hangs(setting):
    time.sleep(100)


@pytest.mark.slow
def test_a_part_that_fails_ends_no_other(monkeypatch, capsys):
    chosen = {"crash": crashes, "error": names_files, "plain step": passes, "our step": passes}
    monkeypatch.setattr(report, "_PARTS", chosen)
    assert run_check("cpu") is False
    text = capsys.readouterr().out
    assert [verdicts(text)[name] for name in chosen] == ["FAILED", "FAILED", "ok", "ok"]
    assert "exit code -9" in text
    assert "OSError: cannot open '.../kernel.so' or .../x.py" in text
    assert text.endswith("Failed: crash, error.\n")


def test_a_part_that_hangs_is_ended():
    start = time.monotonic()
    assert report._in_a_process(hangs, "cpu", True, 1.5).verdict == "FAILED"
    assert time.monotonic() - start < 10


def test_the_report_names_no_user_but_keeps_addresses(monkeypatch):
    monkeypatch.setenv("USER", "ada")
    address = "https://download.pytorch.org/whl/cu126"
    text = rf"/tmp/torchinductor_ada, ~/a/b.py, C:\Users\ada\c.py, Adam, 3/4, {address}"
    expected = f".../torchinductor_..., .../b.py, .../c.py, Adam, 3/4, {address}"
    assert report._anonymous(text) == expected


def test_a_stopwatch_leaves_out_warm_laps_and_what_happens_between(monkeypatch):
    now, costs = [0.0], iter([50, 50, 1, 1, 2, 2, 9, 9])

    def spend(seconds):
        now[0] += seconds

    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    stopwatch = Stopwatch(Pace(2, 1, 3), torch.device("cpu"), lambda: spend(1000))
    assert stopwatch.time(lambda: spend(next(costs))) == 2
    assert (stopwatch.first_lap, stopwatch.mean) == (100, 4)


@needs_null_gpu
def test_an_unusable_card_is_reported():
    done = subprocess.run(**on_null_gpu("-c", CHECK, NULLGPU_OLD_DRIVER=1), capture_output=True)
    assert (done.returncode, done.stderr) == (1, "")
    assert "for CUDA up to 12.4" in done.stdout
    assert "driver is too old" in done.stdout


@needs_null_gpu
@pytest.mark.slow
def test_it_passes_on_the_null_gpu():
    done = subprocess.run(**on_null_gpu("-c", CHECK), capture_output=True)
    assert done.returncode == 0, done.stdout
    assert all(verdicts(done.stdout)[name] == "ok" for name in report._PARTS)


@needs_null_gpu
@pytest.mark.slow
def test_a_card_that_computes_nothing_passes_nothing():
    code = """
from cisseg.check import parts, report
for part in (parts.precision, parts.capture, parts.resuming, parts.evaluation):
    print(report._in_a_process(part, "cuda", True, 200).verdict)
"""
    done = subprocess.run(**on_null_gpu("-c", code, NULLGPU_COMPUTE=0), capture_output=True)
    assert done.stdout.split() == ["FAILED"] * 4


@pytest.mark.slow
def test_the_benchmark_times_training_and_evaluation():
    options = ["--small", "--device", "cpu", "--format", "json"]
    rows = json.loads(run_python(ROOT / "scripts/benchmark.py", *options).stdout)
    assert [row["name"] for row in rows] == ["train", "evaluate"]
    for row in rows:
        assert row["speedup"] == pytest.approx(row["baseline"] / row["ours"])
