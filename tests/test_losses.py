"""Each loss against hand-computed values and a slow, literal version of its formula."""

import itertools
import math

import pytest
import torch

from cisseg import losses
from cisseg.classes import VOID
from cisseg.strategies import CIL, PLOP, LwF, MiB, Mosaic, Step

OLD, ALL = 3, 5


def softmax(values):
    exps = [math.exp(value) for value in values]
    return [value / sum(exps) for value in exps]


def average(values):
    values = list(values)
    return sum(values) / len(values) if values else 0


def make_step(seed, unlabelled=0.5, size=(4, 8), spread=3):
    torch.manual_seed(seed)
    logits = (spread * torch.randn(2, ALL, *size, dtype=torch.float64)).requires_grad_()
    teacher = spread * torch.randn(2, OLD, *size, dtype=torch.float64)
    labels = torch.randint(OLD, ALL, (2, *size))
    labels[torch.rand(labels.shape) < unlabelled] = VOID
    return Step(
        model=None,
        images=None,
        labels=labels,
        replayed=torch.tensor([False, True]).view(2, 1, 1),
        logits=logits,
        log_probs=logits.log_softmax(1),
        features=[torch.randn(2, 2, *size)],
        teacher_logits=teacher,
        teacher_log_probs=teacher.log_softmax(1),
        teacher_features=[torch.randn(2, 2, *size)],
        mean=losses.masked_mean,
        class_weights=None,
        decoder_maps=[logits],
        teacher_decoder_maps=[teacher],
    )


def pixels(step):
    """Row, label, p and q of each pixel."""
    for n, y, x in itertools.product(*map(range, step.labels.shape)):
        p, q = (softmax(z[n, :, y, x].tolist()) for z in (step.logits, step.teacher_logits))
        yield n, int(step.labels[n, y, x]), p, q


def soft_ce(q, p):
    return -sum(a * math.log(b) for a, b in zip(q, p, strict=False))


def merged(p):
    return [p[0] + sum(p[OLD:]), *p[1:OLD]]


def literal_pod(a, b):
    """Per image, tile by tile."""
    distances = []
    for student, teacher in zip(a.double() ** 2, b.double() ** 2, strict=True):
        total, (height, width) = 0, student.shape[1:]
        for s in (1, 2, 4):
            for i, j in itertools.product(range(s), repeat=2):
                tile = (
                    ...,
                    slice(i * height // s, (i + 1) * height // s),
                    slice(j * width // s, (j + 1) * width // s),
                )
                for axis in (1, 2):
                    total += (
                        ((student[tile].mean(axis) - teacher[tile].mean(axis)) ** 2).sum().item()
                    )
        distances.append(math.sqrt(total))
    return distances


def plop(thresholds=(0.3, 0.6, 0.9)):
    strategy = PLOP(weight=0.5, logit_share=0.1)
    strategy._thresholds, strategy._schedule = torch.tensor(thresholds), 2
    return strategy


def test_cil_by_hand():
    # One labelled pixel with p = 1/2; one unlabelled with q = (1/2, 1/2), so H₂ = 1, and p = 1/4.
    logits = torch.tensor([0.25, 0.25, 0.5]).log().view(1, 3, 1, 1).expand(1, 3, 1, 2)
    loss = losses.cil_loss(logits, torch.zeros(1, 2, 1, 2), torch.tensor([[[2, VOID]]]))
    assert loss.item() == pytest.approx(math.log(2) + 2 * math.log(4))


CASES = pytest.mark.parametrize(("seed", "unlabelled"), [(0, 0.5), (1, 0.9), (2, 0), (3, 1)])


@CASES
def test_cil_equals_its_formula(seed, unlabelled):
    step = make_step(seed, unlabelled)
    ce = average(-math.log(p[y]) for _, y, p, _ in pixels(step) if y != VOID)
    kd = average(
        (1 - sum(a * math.log2(a) for a in q)) * soft_ce(q, p)
        for _, y, p, q in pixels(step)
        if y == VOID
    )
    assert CIL().losses(step)["kd"].item() == pytest.approx(kd)
    assert step.cross_entropy(step.log_probs, step.labels).item() == pytest.approx(ce)
    whole = losses.cil_loss(step.logits, step.teacher_logits, step.labels)
    assert whole.item() == pytest.approx(ce + kd, rel=1e-5)


@CASES
def test_lwf_equals_its_formula(seed, unlabelled):
    step = make_step(seed, unlabelled)
    expected = 3 * average(soft_ce(q, p) for _, _, p, q in pixels(step))
    assert LwF(weight=3).losses(step)["kd"].item() == pytest.approx(expected)


@CASES
def test_mib_equals_its_formula(seed, unlabelled):
    step = make_step(seed, unlabelled)
    terms = MiB(weight=7).losses(step)
    ce = average(-math.log(sum(p[:OLD]) if y == VOID else p[y]) for _, y, p, _ in pixels(step))
    kd = 7 * average(soft_ce(q, merged(p)) for _, _, p, q in pixels(step)) / OLD
    assert [terms["ce"].item(), terms["kd"].item()] == pytest.approx([ce, kd])


@CASES
def test_plop_equals_its_formula(seed, unlabelled):
    step, thresholds = make_step(seed, unlabelled), (0.3, 0.6, 0.9)
    ce = 0
    for row in range(2):
        total = accepted = candidates = 0
        for _, y, p, q in (pixel for pixel in pixels(step) if pixel[0] == row):
            if y == VOID:
                candidates += 1
                guess = q.index(max(q))
                if soft_ce(q, q) / math.log(OLD) >= thresholds[guess]:
                    continue
                accepted, y = accepted + 1, guess
            total -= math.log(p[y])
        ce += total * (accepted / candidates if candidates else 1) / step.labels.numel()
    logits = step.logits[:, :OLD].detach().clone()
    logits[:, 0] += step.logits[:, OLD:].sum(1).detach()
    features = average(literal_pod(step.features[0], step.teacher_features[0]))
    pod = 2 * (0.5 * features + 0.05 * average(literal_pod(logits, step.teacher_logits))) / 2
    terms = plop(thresholds).losses(step)
    assert [terms["ce"].item(), terms["pod"].item()] == pytest.approx([ce, pod], rel=1e-5)


def mosaic():
    strategy = Mosaic()
    strategy._old_outputs, strategy._weights = OLD, torch.tensor([2.0, 1, 3, 9, 4]).double()
    return strategy


def normalised(values):
    values = list(values)
    return [value / sum(values) for value in values]


@CASES
@pytest.mark.parametrize("tilt", [None, [1.0, 2, 3, 4, 5]])
def test_mosaic_equals_its_formula(seed, unlabelled, tilt):
    step, strategy = make_step(seed, unlabelled), mosaic()
    step.labels[1, 0] = 1  # The stored row's own label. Its others stand for pasted pixels.
    step.class_weights = tilt and torch.tensor(tilt).double()
    w, tilt = strategy._weights.tolist(), tilt or [1] * ALL
    total = norm = 0
    for row, y, p, q in pixels(step):
        weighted = normalised(a * b for a, b in zip(p, w, strict=True))
        p, q = (normalised(a / b for a, b in zip(z, tilt, strict=False)) for z in (p, q))
        if OLD <= y < ALL:
            target = [float(c == y) for c in range(ALL)]
        elif row == 1 and y == VOID:
            target = [a * sum(p[:OLD]) for a in q] + p[OLD:]
        else:
            target = q
        target = [a * w[c] * tilt[c] for c, a in enumerate(target)]
        total, norm = total + soft_ce(target, weighted), norm + sum(target)
    assert strategy.losses(step)["ce"].item() == pytest.approx(total / norm, rel=1e-5)


def test_mosaics_weights_leave_a_right_softmax_where_it_is():
    step = make_step(0, unlabelled=1)
    step.replayed = torch.ones(2, 1, 1, dtype=torch.bool)
    step.teacher_log_probs = step.logits.detach()[:, :OLD].log_softmax(1)
    mosaic().losses(step)["ce"].backward()
    assert step.logits.grad.abs().max() < 1e-12


@pytest.mark.parametrize("strategy", [CIL(), LwF(), MiB(), plop(), mosaic()], ids=lambda s: s.title)
@pytest.mark.parametrize("unlabelled", [0, 1])
@pytest.mark.parametrize("size", [(2, 4), (8, 16), (1, 3)])
def test_empty_masks_small_maps_and_saturated_logits_are_finite(strategy, unlabelled, size):
    step = make_step(0, unlabelled, size, spread=1000)
    loss = sum(strategy.losses(step).values()) + step.cross_entropy(step.log_probs, step.labels)
    loss.backward()
    assert loss.isfinite()
    assert step.logits.grad.isfinite().all()


def test_pod_has_a_gradient_where_student_and_teacher_agree():
    features = torch.rand(1, 2, 4, 8, requires_grad=True)
    losses.local_pod(features, features.detach()).sum().backward()
    assert features.grad.eq(0).all()
