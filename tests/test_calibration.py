import math
import re

import pytest
import torch
from helpers import (
    TINY,
    assert_same_weights,
    matrices,
    program_for,
    signal_at,
    trainer,
)

from cisseg import load_config, load_model, load_results
from cisseg.errors import CissegError, Interrupted
from cisseg.evaluation.predictor import Predictor
from cisseg.evaluation.scores import score
from cisseg.models import normalize
from cisseg.strategies import CIL, EWC, FT, Calibrate, MiB
from cisseg.strategies.calibration import matching_offsets


def test_the_offset_of_a_rare_class_by_hand():
    # Its probability is uniform up to 0.4, so it is expected on a fifth: where it exceeds 0.32.
    rare = torch.linspace(1e-4, 0.4, 20_000)
    common, lifted = matching_offsets(torch.stack([1 - rare, rare], 1).log())
    assert lifted - common == pytest.approx(math.log(0.68 / 0.32), abs=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_each_class_wins_its_expected_share(seed):
    torch.manual_seed(seed)
    logits = 1.5 * torch.randn(20_000, 6) - torch.arange(6)
    expected = logits.softmax(1).mean(0)
    before, after = (
        (logits + offsets).argmax(1).bincount() / len(logits)
        for offsets in (0, matching_offsets(logits))
    )
    assert before[-1] < 0.7 * expected[-1]
    torch.testing.assert_close(after, expected, rtol=0.05, atol=0)


def test_a_class_that_the_network_cannot_find_is_not_lifted():
    rare = torch.linspace(1e-4, 0.015, 20_000)
    logits = torch.stack([1 - rare, rare], 1).log()
    assert (logits + matching_offsets(logits)).argmax(1).eq(0).all()


def test_class_weights_are_taken_out(classes):
    plain, weighted = (
        program_for(classes, [Calibrate()], 0, class_weights=c, precision="fp32")
        for c in (None, 1.02)
    )
    tilt = weighted.objective.class_weights.log()
    with torch.no_grad():
        weighted.network.decoders[0][-1].bias += tilt
    plain.end_task(), weighted.end_task()
    torch.testing.assert_close(
        weighted.network.offsets + tilt, plain.network.offsets, atol=0.02, rtol=0
    )


@pytest.mark.parametrize(
    "others", [[CIL()], [FT()], [EWC(weight=1)], [MiB()]], ids=lambda s: s[0].title
)
def test_it_changes_predictions_and_no_weight(classes, others):
    plain, calibrated = trainer(classes, others), trainer(classes, [Calibrate(), *others])
    assert matrices(plain.fit())[-1] != matrices(calibrated.fit())[-1]
    assert_same_weights(plain.network, calibrated.network)
    assert calibrated.network.offsets.isfinite().all()


def test_a_stored_run_keeps_its_offsets(classes, tmp_path):
    def run(out=None):
        return trainer(classes, [CIL(), Calibrate()], out=out, precision="fp32")

    with signal_at(task=2, step=1), pytest.raises(Interrupted):
        run(tmp_path).fit()
    results, whole = run(tmp_path).fit(), run()
    assert matrices(results) == matrices(whole.fit())
    model = load_model(results, device="cpu")
    again = score(Predictor(model.network, whole.hardware), classes, "val")
    assert again == results.stages[-1]["val"]

    # The torch module that a notebook gets predicts what was scored.
    image = classes.val["cityscapes"][0][0]
    outputs = model.network(normalize(torch.from_numpy(image)[None]))[0][0].argmax(0)
    assert (torch.tensor(model.network.classes)[outputs].numpy() == model(image)).mean() > 0.999


def test_joint_training_can_be_calibrated_from_the_command_line(data, tmp_path, cli):
    joint = ["train", "--config", "class_inc/joint", "--data", data, *TINY]
    cli(*joint, "--out", tmp_path / "calibrated", "strategies=[calibrate]")
    cli(*joint, "--out", tmp_path / "plain")
    calibrated, plain = load_results(tmp_path / "calibrated", tmp_path / "plain")
    assert matrices(calibrated) != matrices(plain)
    table = cli("eval", tmp_path, "--format", "markdown")
    assert re.findall(r"\| (Joint\S*) ", table) == ["Joint", "Joint+Cal"]


def test_a_method_that_joint_training_would_ignore_is_still_refused():
    with pytest.raises(CissegError, match="CIL acts from the second task on"):
        load_config("class_inc/joint", overrides=["strategies=[calibrate, cil]"])
