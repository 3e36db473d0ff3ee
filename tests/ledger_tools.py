"""Shared by Ledger's tests. Under torchrun, it trains one run in two processes."""

import sys

import torch
from helpers import trainer
from torch import nn

from cisseg import load_config
from cisseg.models import Model
from cisseg.strategies import Ledger


class Frozen(Model):
    """Two maps, of 4×4 and 8×8 pixels a patch."""

    stride = 8
    channels: int = 6

    def encoder(self):
        return TwoMaps(self.channels).requires_grad_(False)

    def decoder(self, classes):
        return FirstMap(self.channels, classes, 1)


class TwoMaps(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.fine, self.coarse = nn.Conv2d(3, channels, 4, 4), nn.Conv2d(3, channels, 8, 8)

    def forward(self, images):
        return [self.fine(images), self.coarse(images)]


class FirstMap(nn.Conv2d):
    def forward(self, maps):
        return super().forward(maps[0])


def fitted(scenario, strategies=None, model=None, **options):
    """A trainer that has run, with its results as `results`. Images keep their size."""
    options = {"crop": (16, 16), "scale": (1, 8), "precision": "fp32", "callbacks": []} | options
    run = trainer(scenario, strategies or [Ledger(width=24)], model or Frozen(), **options)
    run.results = run.fit()
    return run


def uneven_domains(data):
    """KITTI's frames make two batches, and Cityscapes' leave a second process without any."""
    overrides = ["scenario.datasets=[cityscapes, kitti]"]
    return load_config("domain_inc/base", overrides=overrides).scenario.build(data)


if __name__ == "__main__":
    import os

    import ledger_tools

    run = ledger_tools.fitted(uneven_domains(sys.argv[1]))
    torch.save(run.network.state_dict(), f"{sys.argv[2]}/{os.environ['RANK']}.pt")
