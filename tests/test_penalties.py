"""L2, EWC and MAS against hand-computed values and literal references."""

import copy

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_same_weights, setup_for
from plugins import Tiny
from torch import nn

from cisseg.classes import VOID
from cisseg.engine.step import Stepper
from cisseg.models import Model, normalize
from cisseg.strategies import EWC, L2, MAS


class OnlyBias(Model):
    def encoder(self):
        return nn.Identity()

    def decoder(self, classes):
        layer = nn.Conv2d(3, classes, 1)
        nn.init.zeros_(layer.weight)
        nn.init.constant_(layer.bias, 1.5)
        return layer


def importances(strategy, setup):
    strategy.end_task(setup.context())
    return {key.removeprefix("importance/"): value for key, value in strategy.state.items()}


def literal(kind, setup):
    network, sums = copy.deepcopy(setup.model).eval(), {}
    for image, labels in setup.task.train:
        network.zero_grad()
        logits = network(normalize(torch.from_numpy(image)[None]))[0]
        if kind is EWC:
            table = torch.full((256,), VOID)
            table[network.classes] = torch.arange(len(network.classes))
            F.cross_entropy(
                logits, table[torch.from_numpy(labels).long()][None], ignore_index=VOID
            ).backward()
        else:
            (logits.norm(dim=1) ** 2).mean().backward()
        for name, weight in network.named_parameters():
            sums[name] = sums.get(name, 0) + (weight.grad**2 if kind is EWC else weight.grad.abs())
    return {name: value / len(setup.task.train) for name, value in sums.items()}


def test_importances_by_hand(classes):
    setup = setup_for(classes, [], 0, OnlyBias(), precision="fp32")
    # Every logit is its bias, so d mean‖z‖² / db = 2b, and d CE / db = 1/7 − the label's share.
    torch.testing.assert_close(importances(MAS(), setup)["decoders.0.bias"], torch.full((7,), 3.0))
    counts = torch.from_numpy(setup.task.train.pixel_counts[:, list(setup.task.classes)])
    fisher = (1 / 7 - counts / counts.sum(1, keepdim=True)).square().mean(0)
    torch.testing.assert_close(importances(EWC(), setup)["decoders.0.bias"], fisher)


@pytest.mark.parametrize("kind", [EWC, MAS])
@pytest.mark.parametrize("batch_size", [1, 5])
def test_importances_equal_the_reference_at_any_batch_size(classes, kind, batch_size):
    setup = setup_for(classes, [], 0, batch_size=batch_size, precision="fp32")
    before = copy.deepcopy(setup.model)
    torch.testing.assert_close(importances(kind(), setup), literal(kind, setup))
    assert_same_weights(before, setup.model)  # BatchNorm's statistics too.


@pytest.mark.parametrize("kind", [EWC, MAS])
def test_importances_sum_over_tasks(domains, kind):
    first, second = (setup_for(domains, [], index, precision="fp32") for index in (0, 1))
    strategy = kind()
    importances(strategy, first)
    a, b = literal(kind, first), literal(kind, second)
    torch.testing.assert_close(
        importances(strategy, second), {name: a[name] + b[name] for name in a}
    )


@pytest.mark.parametrize("kind", [L2, EWC, MAS])
@pytest.mark.parametrize("heads", ["per_task", "shared"])
def test_the_penalty_is_eq_4_and_new_parameters_are_free(classes, kind, heads):
    setup = setup_for(classes, [kind(weight=3)], model=Tiny(heads=heads))
    stepper = Stepper(setup)
    stepper.feed.load(0)
    setup.model.decoders[-1][-1].weight.data[-5:] += 1
    assert stepper.losses()["penalty"] == 0
    where = (2, 1, 0, 2)
    setup.model.encoder[0].weight.data[where] += 0.5
    state = setup.strategies[0].state
    importance = 1 if kind is L2 else state["importance/encoder.0.weight"][where].item()
    assert importance > 0
    assert stepper.losses()["penalty"].item() == pytest.approx(3 * importance * 0.25, rel=1e-4)
