import subprocess

import pytest
import torch
from null_gpu import needs_null_gpu, on_null_gpu

from cisseg.runtime import nvidia

ASK = """
import os
from cisseg.runtime.nvidia import why_unusable
print(why_unusable())
print("--")
print(why_unusable(7))
print("--")
os.environ["CUDA_VISIBLE_DEVICES"] = ""
print(why_unusable())
"""


def ask(**variables):
    done = subprocess.run(**on_null_gpu("-c", ASK, **variables), capture_output=True, check=True)
    assert done.stderr == ""
    return [answer.strip() for answer in done.stdout.split("--\n")]


@needs_null_gpu
def test_a_card_that_works_is_no_problem():
    assert ask(NULLGPU_SM=89) == ["None"] * 3


@needs_null_gpu
def test_an_old_driver_is_named_with_a_wheel_for_it():
    message, _, hidden = ask(NULLGPU_OLD_DRIVER=1)
    assert "supports CUDA 12.4" in message
    assert "/cu126\n" in message
    assert message.endswith("device=cpu.")
    assert hidden == "None"


@needs_null_gpu
def test_an_old_card_is_named_with_a_wheel_for_it():
    message, absent, hidden = ask(NULLGPU_SM=61)
    assert "compute capability 6.1" in message
    assert "/cu126\n" in message
    assert message.endswith("device=cpu.")
    assert absent == hidden == "None"


@pytest.mark.skipif(nvidia.driver_cuda() is not None, reason="there is a driver")
def test_without_a_driver_it_asks_nobody(monkeypatch):
    monkeypatch.setattr(subprocess, "run", None)
    monkeypatch.setattr(torch.cuda, "init", None)
    assert nvidia.why_unusable() is None


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Sets up a driver, a wheel, an nvidia-smi with an exit code, and perhaps a card on the bus."""

    def make(driver, wheel, exit_code, on_bus=False):
        def fail():
            raise RuntimeError("CUDA unknown error")

        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho 580.1\nexit {exit_code}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        (tmp_path / "slot").mkdir()
        (tmp_path / "slot/vendor").write_text("0x10de\n" if on_bus else "0x1a03\n")
        (tmp_path / "slot/class").write_text("0x030200\n")
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(nvidia, "_PCI_DEVICES", tmp_path)
        monkeypatch.setattr(nvidia, "driver_cuda", lambda: driver)
        monkeypatch.setattr(torch.version, "cuda", wheel)
        monkeypatch.setattr(torch.version, "hip", None)
        monkeypatch.setattr(torch.cuda, "init", fail)
        monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)

    return make


@pytest.mark.parametrize(
    ("driver", "wheel", "exit_code", "on_bus", "words"),
    [
        ((13, 0), None, 0, True, ["without CUDA", "/cu130"]),
        ((12, 2), None, 0, True, ["without CUDA", "/cu126"]),
        ((11, 8), "12.6", 0, True, ["too old", "Update the driver"]),
        ((13, 0), "13.0", 18, True, ["does not start", "CUDA unknown error"]),
        ((12, 2), "12.6", 0, True, ["does not start"]),
        # A login node, and a job that was given none of its node's cards.
        ((12, 4), "13.0", 9, False, None),
        ((13, 0), None, 9, False, None),
        ((13, 0), "13.0", 6, True, None),
    ],
)
def test_other_machines(machine, driver, wheel, exit_code, on_bus, words):
    machine(driver, wheel, exit_code, on_bus)
    message = nvidia.why_unusable()
    if words is None:
        assert message is None
    else:
        assert [word for word in [*words, "device=cpu"] if word not in message] == []
    assert nvidia.driver_release() == (None if exit_code else "580.1")


@pytest.mark.parametrize(
    ("architecture", "capability", "runs"),
    [
        ("sm_86", (8, 9), True),
        ("sm_86", (8, 0), False),
        ("sm_90a", (10, 0), False),
        ("sm_120", (12, 1), True),
        ("compute_90", (12, 0), True),
        ("compute_90", (7, 5), False),
    ],
)
def test_which_kernels_run_on_which_card(architecture, capability, runs):
    assert nvidia._runs_on(architecture, capability) == runs
