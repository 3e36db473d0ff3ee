"""Runs Python on the null GPU: a driver without a card, on which torch's CUDA code works."""

import os
import sys
from pathlib import Path

import pytest
import torch

RUN = Path(__file__).parents[2] / "shared" / "nullgpu" / "run"

needs_null_gpu = pytest.mark.skipif(
    not RUN.exists() or not str(torch.version.cuda).startswith("13."),
    reason="needs the null GPU, and torch for CUDA 13",
)


def on_null_gpu(*arguments, **variables):
    """The options of `subprocess.run` for `python arguments`, with these environment variables."""
    return {
        "args": [RUN, sys.executable, *map(str, arguments)],
        "env": os.environ | {name: str(value) for name, value in variables.items()},
        "text": True,
    }
