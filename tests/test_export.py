"""Exported files against `cisseg predict`, and their arithmetic of sizes against Pillow's."""

import importlib.util
import json

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import trainer
from PIL import Image
from plugins import Tiny
from torch import nn

from cisseg import load_config, load_model
from cisseg.errors import CissegError
from cisseg.export import UNLEARNED, _nearest, export_model
from cisseg.models import ERFNet, Timm
from cisseg.models.scale import TrainedScale
from cisseg.strategies import CIL, FE, Calibrate, MiB

CASES = {
    "tiny": (Tiny(), [MiB(), Calibrate()], 24),
    "erfnet": (ERFNet(), [FE(), Calibrate()], None),
    "vit": (
        Timm(encoder="test_vit", pretrained="none", blocks=[0, 1], decoder="segformer", width=16),
        [CIL()],
        None,
    ),
    "resnet": (Timm(encoder="test_resnet", pretrained="none", stages=2, enlarge=1.5), [CIL()], 24),
}


class Branching(Tiny):
    def encoder(self):
        return nn.Sequential(HalvesLargeImages(), super().encoder())


class HalvesLargeImages(nn.Module):
    def forward(self, images):
        return images[..., ::2, ::2] if images.shape[-1] > 1000 else images


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    """The folder of a case's run, which is trained on first use."""
    folder = tmp_path_factory.mktemp("export")

    def run(case):
        model, strategies, height = CASES[case]
        if not (folder / case).exists():
            plan = load_config("class_inc/cil", overrides={"scenario.height": height}).scenario
            options = {"precision": "fp32", "epochs": 1, "lr": 0.005}
            options |= {"crop": (32, 48)} if case == "vit" else {}  # More than one patch high.
            trainer(plan.build(data), strategies, model, folder / case, **options).fit()
        return folder / case

    return run


def opened(path):
    """The file as a function of arrays, and its class names."""
    if path.suffix == ".onnx":
        session = onnxruntime.InferenceSession(path)
        names = session.get_modelmeta().custom_metadata_map["classes"]
        return lambda images: session.run(["logits"], {"images": images})[0], json.loads(names)
    extra = {"classes": ""}
    module = torch.export.load(path, extra_files=extra).module()
    return lambda images: module(torch.from_numpy(images)).numpy(), json.loads(extra["classes"])


def assert_predicts_alike(exported, model, data):
    files = sorted((data / "cityscapes/leftImg8bit").rglob("*.png"))
    for count, size in ((1, (64, 32)), (3, (53, 37)), (2, (21, 15)), (1, (72, 36))):
        pictures = [Image.open(file).convert("RGB").resize(size) for file in files[:count]]
        logits = exported(np.stack(pictures).transpose(0, 3, 1, 2).astype(np.float32))
        assert logits.dtype == np.float32
        assert logits.shape == (count, len(model.classes), *size[::-1])
        masks = np.stack([model(picture) for picture in pictures])
        assert len(np.unique(masks)) > 1
        lead = logits.max(1) - np.take_along_axis(logits, masks[:, None].astype(int), 1)[:, 0]
        assert lead.max() < 0.01
        assert (logits.argmax(1) == masks).mean() > 0.99
    return logits


@pytest.mark.parametrize("suffix", ["onnx", "pt2"])
@pytest.mark.parametrize(
    "case", [pytest.param(c, marks=[] if c == "tiny" else pytest.mark.slow) for c in CASES]
)
def test_an_exports_argmax_is_predicts_mask(case, suffix, trained, data, tmp_path):
    run, out = trained(case), tmp_path / f"new/model.{suffix}"
    model = load_model(run, device="cpu")
    if any(isinstance(strategy, Calibrate) for strategy in CASES[case][1]):
        assert model.network.offsets.std() > 0.1
    assert export_model(run, out) == list(model.classes)
    exported, classes = opened(out)
    assert classes == list(model.classes)
    assert_predicts_alike(exported, model, data)
    assert list(out.parent.iterdir()) == [out]


def test_classes_of_later_tasks_never_win(trained, data, tmp_path):
    model = load_model(trained("tiny"), after="S1", device="cpu")
    classes = export_model(trained("tiny"), tmp_path / "first.pt2", after="S1")
    logits = assert_predicts_alike(opened(tmp_path / "first.pt2")[0], model, data)
    learned = [name for index, name in enumerate(classes) if (logits[:, index] > UNLEARNED).any()]
    assert learned == ["road", "sidewalk", "building", "wall", "vegetation", "terrain", "sky"]


def test_a_network_that_branches_on_size_is_refused(classes, tmp_path):
    trainer(classes, [], Branching(), tmp_path / "run", epochs=1).fit()
    (out := tmp_path / "model.onnx").write_text("an earlier export")
    with pytest.raises(CissegError, match="for images of any size"):
        export_model(tmp_path / "run", out)
    assert out.read_text() == "an earlier export"


def test_bad_targets_are_refused_before_any_work(tmp_path, monkeypatch):
    (tmp_path / "folder.pt2").mkdir()
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    for name, message in (
        ("model.pt", r"end in \.onnx or \.pt2"),
        ("folder.pt2", "is a folder"),
        ("model.onnx", r"cisseg\[onnx\]"),
    ):
        with pytest.raises(CissegError, match=message):
            export_model(tmp_path / "no run", tmp_path / name)


def test_masks_are_enlarged_exactly_as_pillow_does():
    sizes = np.random.default_rng(0).integers(1, 1500, (200, 2)).tolist()
    for source, target in [*sizes, (72, 108), (128, 192), (72, 36), (24, 36)]:
        ramp = Image.fromarray(np.arange(source, dtype=np.int32)[None])
        expected = np.array(ramp.resize((target, 1), Image.Resampling.NEAREST))[0]
        assert _nearest(source, target).tolist() == expected.tolist()


def test_sizes_in_whole_numbers_are_those_of_the_zoom():
    scale = TrainedScale((72, 128), (1, 1.5))
    assert scale.size_for(90, 160) == (90, 160)
    assert scale.size_for(36, 100) == (72, 200)
    assert scale.size_for(720, 1280) == (108, 192)
    assert scale.size_for(1001, 256) == (751, 192)
