"""L2, EWC and MAS against hand-computed values and literal references."""

import copy

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_same_weights, context_for, loaded, program_for
from plugins import Tiny
from torch import nn

from cisseg.classes import VOID
from cisseg.models import Model, normalize
from cisseg.strategies import CIL, EWC, FT, L2, MAS, Calibrate


class OnlyBias(Model):
    def encoder(self):
        return nn.Identity()

    def decoder(self, classes):
        layer = nn.Conv2d(3, classes, 1)
        nn.init.zeros_(layer.weight)
        nn.init.constant_(layer.bias, 1.5)
        return layer


def importances(strategy, task):
    strategy.end_task(task)
    return {key.removeprefix("importance/"): value for key, value in strategy.state.items()}


def literal(kind, task):
    network, sums = copy.deepcopy(task.model).eval(), {}
    for image, labels in task.images:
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
    return {name: value / len(task.images) for name, value in sums.items()}


def test_importances_by_hand(classes):
    task = context_for(classes, model=OnlyBias(), precision="fp32")
    # Every logit is its bias, so d mean‖z‖² / db = 2b, and d CE / db = 1/7 − the label's share.
    torch.testing.assert_close(importances(MAS(), task)["decoders.0.bias"], torch.full((7,), 3.0))
    counts = torch.from_numpy(task.images.pixel_counts[:, list(task.classes)])
    fisher = (1 / 7 - counts / counts.sum(1, keepdim=True)).square().mean(0)
    torch.testing.assert_close(importances(EWC(), task)["decoders.0.bias"], fisher)


@pytest.mark.parametrize("kind", [EWC, MAS])
@pytest.mark.parametrize("batch_size", [1, 5])
def test_importances_equal_the_reference_at_any_batch_size(classes, kind, batch_size):
    task = context_for(classes, batch_size=batch_size, precision="fp32")
    before = copy.deepcopy(task.model)
    torch.testing.assert_close(importances(kind(), task), literal(kind, task))
    assert_same_weights(before, task.model)  # BatchNorm's statistics too.


@pytest.mark.parametrize("kind", [EWC, MAS])
def test_importances_sum_over_tasks(domains, kind):
    first, second = (context_for(domains, index, precision="fp32") for index in (0, 1))
    strategy = kind()
    importances(strategy, first)
    a, b = literal(kind, first), literal(kind, second)
    torch.testing.assert_close(
        importances(strategy, second), {name: a[name] + b[name] for name in a}
    )


@pytest.mark.parametrize("kind", [L2, EWC, MAS])
@pytest.mark.parametrize("heads", ["per_task", "shared"])
def test_the_penalty_is_eq_4_and_new_parameters_are_free(classes, kind, heads):
    program = program_for(classes, [kind(weight=3)], model=Tiny(heads=heads))
    with loaded(program) as training:
        program.network.decoders[-1][-1].weight.data[-5:] += 1
        assert training.losses()["penalty"] == 0
        where = (2, 1, 0, 2)
        program.network.encoder[0].weight.data[where] += 0.5
        penalty = training.losses()["penalty"].item()
    state = program.objective.strategies[0].state
    importance = 1 if kind is L2 else state["importance/encoder.0.weight"][where].item()
    assert importance > 0
    assert penalty == pytest.approx(3 * importance * 0.25, rel=1e-4)


@pytest.mark.parametrize(
    ("strategies", "recipe", "scale", "is_frozen"),
    [
        ([EWC()], {}, 1 / 40, True),
        ([EWC(), Calibrate()], {}, 1 / 40, True),
        ([CIL(), EWC()], {}, 1, False),
        ([L2(), MAS()], {}, 1, False),
        ([FT(), L2()], {}, 1 / 40, True),
        ([CIL(), L2(lr_scale=0.5, freeze_norm=True)], {}, 0.5, True),
        ([FT()], {"later": {"lr": 1e-3}}, 1, False),
    ],
)
def test_a_penalty_brings_fts_recipe_only_when_alone(classes, strategies, recipe, scale, is_frozen):
    program = program_for(classes, strategies, **recipe)
    assert program.lr_scale == scale
    assert program.objective.train().network.encoder[1].training != is_frozen
