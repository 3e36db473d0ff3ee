"""Ledger's sums and solution against a literal fit, and its independence of the tasks' order."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import save
from ledger_tools import Frozen, fitted

from cisseg.classes import VOID
from cisseg.data import Cityscapes, Scenario, ScenarioPlan
from cisseg.models.segmenter import normalize
from cisseg.strategies import CIL, Ledger
from cisseg.strategies.ledger_head import LedgerHead, PatchFeatures
from cisseg.strategies.ledger_sums import TaskSums, cell_shares


@pytest.fixture(params=["classes", "domains", "mixed", "background"])
def scenario(request):
    return request.getfixturevalue(request.param)


def literal_features(network, image):
    """Rows × columns × φ, in float64."""
    stored = {k: v.double().numpy() for k, v in network.adapters["ledger"].state_dict().items()}
    maps = network.encode(normalize(torch.from_numpy(image)[None]))
    maps[1] = torch.nn.functional.interpolate(maps[1], scale_factor=2, mode="bilinear")
    maps = [each[0].permute(1, 2, 0).double().numpy() for each in maps]
    x = np.concatenate(
        [(m - m.mean(2, keepdims=True)) / np.sqrt(m.var(2, keepdims=True) + 1e-5) for m in maps], 2
    )
    random = np.maximum(x @ stored["features.weight"].T + stored["features.bias"], 0)
    return np.concatenate([x, 2 * random, np.full((*x.shape[:2], 1), 5)], 2)


def literal_pixels(network, task, background):
    """For every pixel: its patch's φ, its cell, its label and its weight."""
    pixels, patches = [], 0
    for image, mask in task.train:
        phi = literal_features(network, image)
        labels = np.full((4 * phi.shape[0], 4 * phi.shape[1]), VOID)
        labels[: mask.shape[0], : mask.shape[1]] = mask
        y, x = np.indices(labels.shape).reshape(2, -1)
        pixels.append((phi[y // 4, x // 4], y % 4 // 2 * 2 + x % 4 // 2, labels.ravel()))
        patches += phi.shape[0] * phi.shape[1]
    phi, cells, labels = map(np.concatenate, zip(*pixels, strict=True))
    weights = np.where(labels == (VOID if background is None else background), 2.0, 0.0)
    area = sum(mask.size for _, mask in task.train)
    for index in task.classes:
        weights[labels == index] = ((labels == index).sum() / area + 1e-4) ** -0.2
    return phi, cells, labels, weights / 16 / patches**0.5


def test_the_sums_and_the_solution_are_those_of_least_squares_on_all_pixels(scenario):
    tasks = [replace(task, train=task.train.take(range(3))) for task in scenario.tasks]
    run = fitted(replace(scenario, tasks=tuple(tasks)))
    head, state = run.network.adapters["ledger"], run.strategies[0].state
    parts = [literal_pixels(run.network, task, scenario.background) for task in tasks]
    phi, cells, labels, weights = map(np.concatenate, zip(*parts, strict=True))
    owner = np.concatenate([np.full(len(part[0]), n) for n, part in enumerate(parts)])
    is_labelled = (labels != VOID) & (labels != scenario.background)

    def assert_sum(name, chosen):
        expected = (phi * (weights * chosen)[:, None]).T @ phi
        lower = expected[np.tril_indices(len(expected))]
        np.testing.assert_allclose(state[name], lower, atol=1e-5 * np.abs(lower).max())

    assert_sum("labelled", is_labelled)
    for number in range(len(tasks)):
        assert_sum(f"unlabelled/{number}", ~is_labelled & (owner == number))

    for output, index in list(enumerate(run.network.classes))[1::3]:
        own = [number for number, task in enumerate(tasks) if index in task.classes]
        root = np.sqrt(weights * (is_labelled | np.isin(owner, own)))[:, None]
        rows = root * phi
        targets = root * 4 * ((labels == index)[:, None] & (cells[:, None] == np.arange(4)))
        ridge = np.sqrt(0.01 * (rows**2).sum(0).mean()) * np.eye(phi.shape[1])
        padded = np.vstack([targets, np.zeros((len(ridge), 4))])
        expected = np.linalg.lstsq(np.vstack([rows, ridge]), padded, rcond=None)[0].T
        np.testing.assert_allclose(head.weight[output], expected, atol=1e-4 * abs(expected).max())
        if (is_class := labels == index).any():
            scores = (phi * expected[cells]).sum(1)[is_class]
            mean = max(np.average(scores, weights=weights[is_class]), 0.02)
            assert head.gains[output] == pytest.approx(mean**-0.5, rel=1e-3)


@pytest.mark.parametrize("seed", range(2))
def test_any_order_of_the_tasks_gives_the_same_classifier(scenario, seed):
    rng, order = np.random.default_rng(seed), [0, 1, 2]
    while order == [0, 1, 2]:
        order = rng.permutation(3).tolist()
    shuffled = replace(scenario, tasks=tuple(scenario.tasks[index] for index in order))
    model = Frozen(channels=int(rng.integers(4, 20)))  # More than 12 are projected.
    images = next(iter(scenario.val.values()))
    pixels = torch.from_numpy(images[0][0])[None]

    def scores(network):
        return network.segment(pixels)[:, np.argsort(network.classes)]

    first, second = (
        scores(fitted(s, model=model, seed=seed).network) for s in (scenario, shuffled)
    )
    assert len(first.argmax(1).unique()) > 3
    torch.testing.assert_close(first, second, rtol=0, atol=1e-4)


def test_it_takes_no_step_and_learns(scenario):
    run = fitted(scenario, [Ledger(width=128)], Frozen(channels=32))
    assert [stage["steps"] for stage in run.results.stages] == [0, 0, 0]
    for domain in run.results.stages[-1]["val"].values():
        assert np.trace(domain["all"]) / np.sum(domain["all"]) > 0.6


def test_cells_get_the_pixels_whose_centres_they_hold():
    kinds = torch.tensor([[[0, 1, 1, 2, 0], [1, 1, 0, 2, 2]]])
    # The middle column's centre lies on the border, and goes right. Kind 2 counts as neither.
    expected = [[[1 / 2, 1 / 3, 0, 1 / 3], [1 / 2, 1 / 3, 1, 0]]]
    torch.testing.assert_close(cell_shares(kinds, 2, (1, 1)), torch.tensor(expected))


def test_cells_that_are_smaller_than_pixels_take_their_pixels_kind():
    expected = [[[1.0] * 4, [0.0] * 4], [[0.0] * 4, [1.0] * 4]]
    assert cell_shares(torch.tensor([[[0, 1]]]), 2, (1, 2)).tolist() == expected


def test_the_background_gets_what_the_classes_leave_before_their_gains():
    features = PatchFeatures(2, 2, torch.Generator())
    weight = torch.zeros(3, 4, features.length)
    weight[1, :, -1] = torch.tensor([0.1, 0.2, 0.3, 0.4]) / 5
    weight[2, :, -1] = -0.1 / 5
    head = LedgerHead(features, weight, torch.tensor([1, 2, 3]), has_background=True)
    with torch.autocast("cpu", torch.bfloat16):
        scores = head(torch.randn(1, 2, 1, 1), [])
    expected = [[[0.9, 0.8], [0.7, 0.6]], [[0.2, 0.4], [0.6, 0.8]], [[-0.3] * 2] * 2]
    torch.testing.assert_close(scores, torch.tensor([expected]))


def test_sums_stay_accurate_over_20000_images():
    generator = torch.Generator().manual_seed(0)
    phi = torch.randn(180, 7, generator=generator) + 3
    weights = torch.rand(180, 2, 4, generator=generator)
    sums = TaskSums(7, 1, torch.device("cpu"))
    for _ in range(2000):
        sums.add(phi.repeat(10, 1), weights.repeat(10, 1, 1))
    phi, weights = phi.double(), 20_000 * weights[:, 0].double()
    expected = (phi.T * weights.mean(1)) @ phi
    torch.testing.assert_close(sums.labelled.tril(), expected.tril(), rtol=1e-5, atol=0)
    torch.testing.assert_close(sums.targets[0], weights.T @ phi, rtol=1e-5, atol=0)


@pytest.mark.parametrize("background", [None, "road"])
def test_a_task_of_one_image_and_classes_of_two_pixels_or_none(background, tmp_path):
    rng = np.random.default_rng(0)
    for split in ("train", "val"):
        mask = np.full((32, 32), 7, np.uint8)
        mask[:10], mask[10:14], mask[20, 20:22] = 23, 11, 24  # Sky, building and a person.
        stem, image = f"{split}/a/a_0_{split}", rng.integers(256, size=(32, 32, 3), dtype=np.uint8)
        save(tmp_path / f"cityscapes/leftImg8bit/{stem}_leftImg8bit.png", image)
        save(tmp_path / f"cityscapes/gtFine/{stem}_gtFine_labelIds.png", mask)
    tasks = [{"classes": ["sky", "building"]}, {"classes": ["person", "car"]}]
    plan = ScenarioPlan(
        datasets=[Cityscapes()], tasks=tasks, split="overlapped", holdout=0, background=background
    )
    run = fitted(plan.build(tmp_path))
    assert [len(task.train) for task in run.scenario.tasks] == [1, 1]
    scores = run.network.segment(torch.from_numpy(run.scenario.tasks[1].train[0][0])[None])
    assert scores.isfinite().all()
    assert scores[0, -2, 20, 20] > scores[0, -2].mean()
    assert not scores[0, -1].any()


def test_a_rival_is_not_charged_for_the_encoder_that_its_teacher_shares(classes):
    stage = fitted(classes, [CIL()], Frozen(channels=6)).results.stages[1]
    assert stage["stored_bytes"] == 4 * 7 * (6 + 1)  # Seven old classes' weights and biases.


def test_what_it_keeps_is_small_and_does_not_grow_with_the_images(classes):
    def kept(images):
        tasks = [replace(task, train=task.train.take(range(images))) for task in classes.tasks[:2]]
        scenario = Scenario(classes.classes, tuple(tasks), classes.val, {})
        run = fitted(scenario, [Ledger()], Frozen(channels=500))
        total = sum(value.nbytes for value in run.strategies[0].state.values())
        return run.results.stages[1]["stored_bytes"], total

    first, both = kept(1)
    assert (first, both) == kept(3)
    assert 0 < first < 10e6
    assert both - first < 5e6
