import copy

import numpy as np
import pytest
import torch
from helpers import METHODS, assert_same_weights, batches, context_for, loaded, program_for, trainer
from plugins import Tiny

from cisseg import Callback, compare, load_config
from cisseg.classes import VOID
from cisseg.engine.optimizer import Optimizer
from cisseg.engine.stepper import Stepper
from cisseg.errors import CissegError
from cisseg.models import DeepLabV3, ERFNet, normalize
from cisseg.strategies import CIL, FE, FT, PLOP, LwF, MiB, Mosaic, Replay, Strategy
from cisseg.strategies.buffer import balanced_choice


def one_graph(function):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="eager")


class Losses(Callback):
    def begin_run(self, record, folder):
        self.by_task = []

    def begin_task(self, name, step):
        self.by_task.append([])

    def log_metrics(self, metrics, step):
        if "loss/ce" in metrics:
            self.by_task[-1].append(metrics["loss/ce"])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("setting", ["classes", "domains", "mixed", "background"])
def test_every_method_learns_in_every_setting(method, setting, request):
    scenario, losses = request.getfixturevalue(setting), Losses()
    options = {"epochs": 6, "holdout_every": 2, "precision": "fp32", "callbacks": [losses]}
    fitted = trainer(scenario, METHODS[method], **options)
    results = fitted.fit()
    assert results.tasks == [task.name for task in scenario.tasks]
    assert losses.by_task[0][-1] < losses.by_task[0][0]
    assert all(len(each) >= 3 for each in losses.by_task)
    for domain, images in scenario.val.items():
        labelled = sum((labels != VOID).sum() for _, labels in images)
        assert results.confusion(domain).sum() == labelled


@pytest.mark.parametrize(
    ("method", "model"),
    [("cil_replay", ERFNet()), ("dkd", ERFNet()), ("plop", DeepLabV3())],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_the_real_models_train_all_of_their_weights(classes, method, model):
    program = program_for(classes, METHODS[method], 2, model, weight_decay=0, precision="fp32")
    trained = {n: w.clone() for n, w in program.network.named_parameters() if w.requires_grad}
    with loaded(program) as training:
        training.update(training.losses)
    assert [n for n, w in trained.items() if torch.equal(w, program.network.get_parameter(n))] == []


@pytest.mark.compiles
@pytest.mark.parametrize(
    ("method", "model", "setting"),
    [
        *((method, Tiny(), "classes") for method in METHODS),
        *((method, Tiny(), "background") for method in ("cil", "mib", "plop", "dkd")),
        pytest.param("cil", ERFNet(), "classes", marks=pytest.mark.slow),
        pytest.param("plop", DeepLabV3(), "background", marks=pytest.mark.slow),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_the_whole_step_is_one_graph(method, model, setting, request):
    program = program_for(request.getfixturevalue(setting), METHODS[method], 2, model)
    terms = []
    with loaded(program) as training:
        for losses in (one_graph(training.losses), training.losses):
            torch.manual_seed(0)
            terms.append(losses())
    torch.testing.assert_close(*terms)


@pytest.mark.parametrize("model", [Tiny(), ERFNet()], ids=["tiny", "erfnet"])
def test_fe_keeps_earlier_subsets_to_the_last_digit(classes, model):
    stages = trainer(classes, [FE()], model).fit().stages
    first, second, third = (stage["val"]["cityscapes"]["subsets"] for stage in stages)
    assert first["S1"] == second["S1"] == third["S1"]
    assert second["S2"] == third["S2"]


@pytest.mark.parametrize(
    ("method", "frozen"),
    [
        ("fe", ("encoder.", "decoders.0.")),
        *((name, ("encoder.1.", "decoders.0.")) for name in ("ft", "l2", "ewc", "mas")),
        ("replay", ("decoders.0.",)),
        ("cil", ()),
    ],
)
def test_what_is_frozen_does_not_move_and_all_else_does(classes, method, frozen):
    program = program_for(classes, METHODS[method], weight_decay=0.1)
    before, teacher = copy.deepcopy((program.network.state_dict(), program.objective.teacher))
    stepper = Stepper(program)
    for step in range(3):
        stepper.run(step)
    still = [
        name
        for name, value in program.network.state_dict().items()
        if torch.equal(value, before[name])
    ]
    assert still == [name for name in before if name.startswith(frozen)]
    if teacher:
        assert_same_weights(teacher.network, program.objective.teacher.network)


def test_fe_trains_the_whole_decoder_on_a_new_domain(domains):
    program = program_for(domains, [FE()])
    assert len(program.network.decoders) == 1
    assert all(
        w.requires_grad == name.startswith("decoders")
        for name, w in program.network.named_parameters()
    )


def test_ft_trains_at_a_fortieth_after_the_first_task(classes):
    first, second = (program_for(classes, [FT()], index, lr=4e-4) for index in (0, 1))
    assert Optimizer(first).learning_rate(0) == pytest.approx(4e-4)
    assert Optimizer(second).learning_rate(0) == pytest.approx(1e-5)
    assert Optimizer(second).learning_rate(1) == pytest.approx(1e-5 * (1 - 1 / second.steps) ** 0.9)


def test_the_teacher_is_the_previous_network_in_eval_mode(classes, tmp_path):
    from cisseg import load_model

    seen = []

    class Watch(Strategy):
        def losses(self, step):
            seen.append((step.images, step.teacher_logits))
            return {}

    watched = trainer(classes, [CIL(), Watch()], out=tmp_path, precision="fp32")
    results = watched.fit()
    images, logits = seen[-1]
    torch.testing.assert_close(logits, load_model(results, "S2", "cpu").network(images)[0])


@pytest.mark.parametrize(
    "strategies", [[Replay(size=5)], [CIL(), Replay(size=5)]], ids=["alone", "cil"]
)
def test_half_of_a_replay_batch_is_stored_images_with_their_own_labels(classes, strategies):
    program = program_for(classes, strategies, index=2, batch_size=6)
    assert program.steps == 2 * len(classes.tasks[2].train) // 3
    owners = []
    for batch in batches(program, 10):
        assert batch.exemplars == 3
        for row, labels in enumerate(batch.labels):
            named = {
                program.objective.labels.outputs[label]
                for label in labels.unique().tolist()
                if label != VOID
            }
            candidates = [2] if row < 3 else [0, 1]
            owners += [i for i in candidates if named and named <= set(classes.tasks[i].classes)]
            assert any(named <= set(classes.tasks[i].classes) for i in candidates)
    assert set(owners) == {0, 1, 2}


def test_with_a_decoder_per_task_each_row_has_its_own_tasks_softmax(classes):
    program = program_for(classes, [Replay(size=4)], model=Tiny(dropout=0), precision="fp32")
    with loaded(program) as training:
        batch, found = training.batch(), training.losses()["ce"]
    logits = program.network(batch.images)[0]
    total = sum(
        torch.nn.functional.cross_entropy(
            logits[rows, outputs],
            (batch.labels[rows] - outputs.start),
            ignore_index=VOID - outputs.start,
            reduction="sum",
        )
        for rows, outputs in ((slice(2), slice(7, 12)), (slice(2, 4), slice(0, 7)))
    )
    torch.testing.assert_close(found, total / (batch.labels != VOID).sum())


@pytest.mark.parametrize("selection", ["random", "balanced"])
@pytest.mark.parametrize(("size", "shares"), [(1, [1, 0, 0]), (5, [2, 2, 1]), (6, [2, 2, 2])])
def test_the_buffer_is_shared_evenly_and_only_shrinks(classes, selection, size, shares):
    strategy, before = Replay(size=size, selection=selection), set()
    for index in range(3):
        strategy.end_task(context_for(classes, index))
        now = {tuple(handle) for handle in strategy.state["buffer"].tolist()}
        assert len(now) == len(strategy.state["buffer"]) == size
        assert {handle for handle in now if handle[0] < index} <= before
        before = now
    assert [sum(task == index for task, _ in now) for index in range(3)] == shares


def test_a_buffer_larger_than_the_data_keeps_all_of_it(classes):
    stored = program_for(classes, [Replay(size=1000)], index=2).replayed.images
    assert sorted(stored.ids) == sorted(classes.tasks[0].train.ids + classes.tasks[1].train.ids)


def test_balanced_choice_by_hand():
    counts = np.array([[90, 0, 0], [50, 5, 0], [10, 0, 1], [80, 9, 0], [0, 0, 0]])
    assert balanced_choice(counts, 5) == [2, 3, 1, 0, 4]


@pytest.mark.parametrize("model", [Tiny(), ERFNet(), DeepLabV3()], ids=lambda m: type(m).__name__)
def test_mibs_initialisation_leaves_old_probabilities_unchanged(classes, model):
    program = program_for(classes, [MiB()], model=model, precision="fp32")
    images = torch.randn(1, 3, 16, 32)
    old, new = (
        network.eval()(images)[0].softmax(1)
        for network in (program.objective.teacher.network, program.network)
    )
    torch.testing.assert_close(new[:, 1:8], old[:, 1:])
    for output in (0, *range(8, 13)):
        torch.testing.assert_close(new[:, output], old[:, 0] / 6)


def test_plops_thresholds_are_each_classs_median_entropy(classes):
    program = program_for(classes, [PLOP()], precision="fp32")
    doubts = []
    for image, labels in program.task.train:
        q = program.objective.teacher.network(normalize(torch.from_numpy(image)[None]))[0][
            0
        ].softmax(0)
        doubts.append(q.flatten(1)[:, labels.flatten() == VOID])
    q = torch.cat(doubts, 1)
    entropies = -(q * q.log()).sum(0) / np.log(8)
    assert len(q.argmax(0).unique()) > 1
    for output in q.argmax(0).unique():
        median = entropies[q.argmax(0) == output].median()
        assert program.objective.strategies[0]._thresholds[output] == pytest.approx(
            median.item(), abs=3e-4
        )


def test_mosaic_pastes_new_objects_with_their_pixels_into_stored_rows(classes):
    plain, pasted = (program_for(classes, [Mosaic(size=4, paste=p)], index=2) for p in (0, 1))
    count = 0
    for before, after in zip(batches(plain, 8), batches(pasted, 8), strict=True):
        assert after.exemplars == 1
        assert torch.equal(before.images[:-1], after.images[:-1])
        assert torch.equal(before.labels[:-1], after.labels[:-1])
        objects = before.labels[0] != VOID
        count += objects.sum()
        for old, new in ((before.images, after.images), (before.labels, after.labels)):
            assert torch.equal(new[-1], torch.where(objects, old[0], old[-1]))
    assert count > 50


def test_mosaic_splices_each_stored_row_with_its_neighbour(domains):
    plain, spliced = (program_for(domains, [Mosaic(size=4, splice=s)]) for s in (False, True))
    for before, after in zip(batches(plain, 4), batches(spliced, 4), strict=True):
        first, second = before.images[2:]
        own = (after.images[2] == first).all(0).all(0)
        cut = int(own.sum())
        assert 8 <= cut <= 24
        assert torch.equal(after.images[2], torch.cat([first[..., :cut], second[..., cut:]], -1))
        assert torch.equal(after.labels[2, :, cut:], before.labels[3, :, cut:])


def test_mosaic_tells_new_classes_from_a_new_domain(classes, domains):
    new_classes, new_domain = (program_for(s, [Mosaic()], batch_size=8) for s in (classes, domains))
    assert (new_classes.replayed.per_batch, new_classes.lr_scale) == (1, 1)
    assert (new_domain.replayed.per_batch, new_domain.lr_scale) == (4, 0.2)
    road, truck = (classes.tasks[i].train.class_shares[c] for i, c in ((0, 0), (1, 14)))
    weights = dict(
        zip(new_classes.network.classes, new_classes.objective.strategies[0]._weights, strict=True)
    )
    assert weights[0] == pytest.approx((1 + 0.1 / (0.001 + road)) ** 0.5)
    assert weights[14] == pytest.approx(3 * (1 + 0.1 / (0.001 + truck)) ** 0.5)


@pytest.mark.parametrize("strategy", [Mosaic(), Mosaic(size=0), Replay(extra_steps=False)])
def test_stored_images_can_cost_no_extra_steps(classes, strategy):
    program = program_for(classes, [strategy])
    assert program.steps == program_for(classes, [CIL()]).steps
    assert Stepper(program).run(0).isfinite().all()


@pytest.mark.parametrize("method", ["ft", "cil", "replay", "mib", "plop", "mosaic"])
def test_tasks_of_one_class_train_and_score(data, method):
    scenario = load_config("class_inc/cil", "protocols/14-1_overlapped").scenario.build(data)
    program = program_for(scenario, METHODS[method])
    Stepper(program).run(0)
    assert program.network.decoders[-1][-1].bias.grad[-1] != 0
    results = trainer(scenario, METHODS[method]).fit()
    assert results.miou("S2") == results.class_iou()[14] < 100
    assert list(results.stages[-1]["val"]["cityscapes"]["subsets"]) == ["S1"]
    (old,) = (r for r in compare(results).records() if (r["after"], r["on"]) == ("S6", "old"))
    assert old["miou"] == pytest.approx(np.nanmean(results.class_iou()[:14]))
    assert f" {old['miou']:.1f} " in str(results)


def test_impossible_combinations_are_refused(classes):
    with pytest.raises(CissegError, match="replace the cross-entropy"):
        trainer(classes, [MiB(), PLOP()]).fit()
    with pytest.raises(CissegError, match="Two of the strategies replay"):
        trainer(classes, [Replay(), Mosaic()]).fit()
    with pytest.raises(CissegError, match=r"needs model\.heads=shared"):
        trainer(classes, [MiB()], Tiny(heads="per_task"))
    with pytest.raises(CissegError, match="at least 2"):
        trainer(classes, [LwF(), Replay()], batch_size=1)
    with pytest.raises(CissegError, match="DeepLabV3 needs"):
        trainer(classes, model=DeepLabV3(), batch_size=1)
