"""The three-tap kernels' values, their compiling, and the race that chooses them."""

import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import loaded, program_for
from null_gpu import needs_null_gpu, on_null_gpu
from packaging.version import Version
from plugins import OneBlock
from torch.nn.utils import prune

from cisseg.engine import kernel_choice
from cisseg.engine.stepper import Stepper
from cisseg.models.three_tap import three_tap
from cisseg.strategies import CIL

triton = pytest.importorskip("triton")

CASES = Path(__file__).with_name("three_tap_cases.py")
WIDTHS = (16, 64, 128)
gpu, slow = pytest.mark.gpu, pytest.mark.slow


@pytest.mark.compiles
@pytest.mark.skipif(
    Version(triton.__version__) < Version("3.8") and Version(np.__version__) >= Version("2.4"),
    reason="an older Triton's interpreter cannot run a loop under this NumPy",
)
@pytest.mark.parametrize("width", [16, pytest.param(64, marks=slow), pytest.param(128, marks=slow)])
def test_interpreted_kernels_match_float64(width):
    lines = subprocess.run(
        [sys.executable, CASES, "compare", str(width)],
        env=os.environ | {"TRITON_INTERPRET": "1"},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout.splitlines()
    assert lines == ["ok"] * 40


@gpu
@pytest.mark.real_gpu
@pytest.mark.parametrize("width", WIDTHS)
def test_compiled_kernels_match_float64_in_bf16(width):
    from three_tap_cases import cases, errors

    for axis, dilation, form, shape, _ in cases():
        if not form[2]:  # After a residual, bf16 flips the ReLU of a few sums near zero.
            assert max(errors(width, axis, dilation, form, shape, torch.bfloat16, "cuda")) < 0.02


@slow
@needs_null_gpu
@pytest.mark.compiles
@pytest.mark.parametrize("capability", [80, 90])
def test_kernels_compile_and_fit_any_cards_shared_memory(capability, tmp_path):
    options = {"NULLGPU_COMPUTE": 0, "NULLGPU_SM": capability, "NULLGPU_CACHE": tmp_path}
    subprocess.run(**on_null_gpu(CASES, "launch", *WIDTHS, **options), check=True)
    binaries = list(tmp_path.rglob("*.cubin"))
    kernels = [json.loads(path.with_suffix(".json").read_text()) for path in binaries]
    assert sorted(each["name"] for each in kernels) == ["_backward"] * 3 + ["_forward"] * 3
    assert {each["target"]["arch"] for each in kernels} == {capability}
    if capability == 80:  # Consumer cards since Ampere give a block 99 KB.
        assert max(each["shared"] for each in kernels) <= 99 * 1024


def right(*arguments, **options):
    return three_tap(*arguments, **options)


def wrong_values(*arguments, **options):
    return 1.2 * three_tap(*arguments, **options)


def wrong_gradient(*arguments, **options):
    y = three_tap(*arguments, **options)
    return 2 * y - y.detach()


def wrong_residual(conv, x, rectify=False, residual=None):
    """Only the teacher adds a residual, so this passes the race."""
    return three_tap(conv, x, rectify, None if residual is None else 4 * residual)


def broken(*_, **__):
    raise RuntimeError("out of resource: shared memory")


def slower(conv, x, rectify=False, residual=None):
    for _ in range(30):
        three_tap(conv, x.detach().clone(), rectify, residual)
    return three_tap(conv, x, rectify, residual)


def first_step(scenario, planted, monkeypatch, **options):
    """The stepper after a step with that kernel, and whether the step's graph holds it."""
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    in_graph = []

    def watched(conv, x, rectify=False, residual=None):
        # The race's own graphs add no residual.
        in_graph.append(residual is not None and torch.cuda.is_current_stream_capturing())
        return planted(conv, x, rectify, residual)

    monkeypatch.setattr(kernel_choice, "_kernel", lambda: watched)
    options = {"compile": True, "precision": "bf16", "epochs": 2} | options
    program = program_for(scenario, [CIL()], 2, OneBlock(), "cuda", **options)
    with closing(Stepper(program)) as stepper:
        stepper.run(0)
    assert program.network.encoder[-1].convolve is three_tap  # As evaluation will find it.
    return stepper, any(in_graph)


@pytest.fixture
def kernel_is_faster(monkeypatch):
    seconds = iter([2e-5, 1e-5])
    monkeypatch.setattr(kernel_choice, "_seconds", lambda work: next(seconds))


@gpu
@pytest.mark.usefixtures("kernel_is_faster")
def test_a_right_and_faster_kernel_is_used(classes, monkeypatch):
    stepper, is_used = first_step(classes, right, monkeypatch)
    assert (is_used, stepper.execution, stepper.reasons) == (True, "compiled and captured", [])
    (record,) = stepper.kernels
    assert record["shape"] == [4, 16, 8, 16]  # Four crops of 16×32, at half their size.
    assert kernel_choice.describe_race(record).endswith(
        "kernel is used: 10 µs against 20 µs for the plain form"
    )


@gpu
@pytest.mark.usefixtures("kernel_is_faster")
@pytest.mark.parametrize(
    ("planted", "refusal"),
    [
        (wrong_values, "its results differ"),
        (wrong_gradient, "its results differ"),
        (wrong_residual, "the step failed its trial with it"),
        (broken, "its trial failed (RuntimeError: out of resource: shared memory)"),
    ],
)
def test_a_wrong_kernel_is_not_chosen(classes, planted, refusal, monkeypatch):
    stepper, is_used = first_step(classes, planted, monkeypatch)
    assert (is_used, stepper.execution) == (False, "compiled and captured")
    assert [(each["chosen"], each["refusal"]) for each in stepper.kernels] == [(False, refusal)]


@gpu
def test_a_slow_kernel_is_not_chosen(classes, monkeypatch):
    stepper, is_used = first_step(classes, slower, monkeypatch)
    assert (is_used, stepper.kernels[0]["refusal"]) == (False, "it is no faster")


@gpu
@pytest.mark.parametrize(
    "options", [{"precision": "fp32"}, {"compile": False}, {"capture": False}], ids=str
)
def test_only_a_compiled_and_captured_step_in_bf16_tries_the_kernel(classes, options, monkeypatch):
    stepper, is_used = first_step(classes, broken, monkeypatch, **options)
    assert (is_used, stepper.kernels) == (False, [])


def test_a_pruned_block_keeps_the_plain_form(classes):
    program = program_for(classes, [], 0, OneBlock())
    with loaded(program) as training:
        assert kernel_choice.blocks_by_shape(training)
        prune.identity(program.network.encoder[-1].conv1x3_1, "weight")
        assert not kernel_choice.blocks_by_shape(training)


@gpu
@pytest.mark.inductor
def test_the_race_runs_with_inductor_and_the_real_kernel(classes, monkeypatch):
    """A stand-in that computes nothing gives garbage, which is let pass here."""
    monkeypatch.setattr(kernel_choice, "_is_close", lambda *_: True)
    with loaded(program_for(classes, [], 0, OneBlock(), "cuda", precision="bf16")) as training:
        (race,) = kernel_choice.race_kernel(training)
    assert race.refusal in (None, "it is no faster")


@gpu
@pytest.mark.inductor
def test_the_count_of_bytes_has_all_of_the_kernels_operands():
    traffic = pytest.importorskip("nullgpu.traffic")
    from cisseg.models.three_tap_triton import fused_three_tap

    layout = {"device": "cuda", "memory_format": torch.channels_last}
    conv = torch.nn.Conv2d(16, 16, (3, 1), padding="same").to(**layout)
    x = torch.empty(4, 16, 128, 128, dtype=torch.bfloat16, **layout).requires_grad_()
    with traffic.compiled_bytes() as totals:
        torch.compile(fused_three_tap)(conv, x).backward(torch.empty_like(x))
    # Forward reads x and writes y. Backward reads x and y's gradient, and writes x's.
    assert totals.total() / x.nbytes == pytest.approx(5, abs=0.05)
