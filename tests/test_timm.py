"""timm's encoders under ready decoders, against timm's and smp's own networks."""

import logging
from typing import get_args

import pytest
import segmentation_models_pytorch as smp
import timm
import torch
from helpers import ROOT, run_python, trainer
from safetensors.torch import save_file
from torch import nn

from cisseg import load_config
from cisseg.errors import CissegError
from cisseg.models import DeepLabV3, Model, Segmenter, Timm
from cisseg.models.decoders import DecoderName
from cisseg.strategies import PLOP

LAYERS = sorted(path.stem for path in (ROOT / "configs/models").glob("*.yaml"))


def loaded(model):
    model.load_pretrained(encoder := model.encoder())
    return encoder.eval()


def reference(name, path, **options):
    """timm's own network with random weights and statistics, which are saved to `path`."""
    network = timm.create_model(name, **options)
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            for tensor in (module.running_mean, module.running_var, module.weight):
                nn.init.uniform_(tensor, 0.5, 1)
    (save_file if path.suffix == ".safetensors" else torch.save)(network.state_dict(), path)
    return network.eval()


def assert_trains_at_an_odd_size(model):
    network = Segmenter(model)
    network.add_classes(range(3))
    logits = network.channels_last()(torch.randn(2, 3, 37, 53))[0]
    assert logits.shape == (2, 3, 37, 53)
    logits.square().mean().backward()
    trainable = [(name, p) for name, p in network.named_parameters() if p.requires_grad]
    assert [name for name, parameter in trainable if parameter.grad is None] == []


@pytest.mark.parametrize("decoder", get_args(DecoderName))
@pytest.mark.parametrize("encoder", ["test_resnet", "test_vit"])
def test_every_decoder_trains_all_its_parameters(encoder, decoder):
    assert_trains_at_an_odd_size(Timm(encoder=encoder, decoder=decoder, width=64))


@pytest.mark.parametrize(
    "settings",
    [
        {"encoder": "test_efficientnet", "stages": 2, "decoder": "segformer"},
        {"encoder": "test_convnext", "stages": 3, "decoder": "unet", "enlarge": 1.5},
        {"encoder": "test_vit", "blocks": [1, 3], "decoder": "upernet", "enlarge": 2},
        {"encoder": "swin_tiny_patch4_window7_224", "stages": 1},
        {"encoder": "densenet121", "stages": 1},
    ],
    ids=lambda settings: settings["encoder"],
)
def test_parts_of_other_families_train(settings):
    assert_trains_at_an_odd_size(Timm(**settings, width=32))


@pytest.mark.parametrize("file", ["weights.pth", "weights.safetensors"])
@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet"])
def test_a_convolutional_encoder_gives_timms_stages(name, file, tmp_path):
    theirs, images = reference(name, tmp_path / file), torch.randn(2, 3, 32, 64)
    ours = loaded(Timm(encoder=name, stages=3, pretrained=str(tmp_path / file)))
    expected = theirs.forward_intermediates(images, intermediates_only=True)[1:4]
    assert [feature.shape[-1] for feature in expected] == [16, 8, 4]
    torch.testing.assert_close(ours(images), expected)
    # Several GPUs swap the norms, which would lose the activations that timm keeps in them.
    torch.testing.assert_close(nn.SyncBatchNorm.convert_sync_batchnorm(ours)(images), expected)


def test_an_older_family_loads_by_its_published_names(tmp_path):
    theirs, images = reference("densenet121", tmp_path / "w.pth"), torch.randn(1, 3, 32, 32)
    ours = loaded(Timm(encoder="densenet121", pretrained=str(tmp_path / "w.pth")))
    torch.testing.assert_close(ours(images)[-1], theirs.forward_features(images))


def test_a_transformer_gives_its_normalised_blocks_of_the_enlarged_image(tmp_path):
    theirs = reference("test_vit", tmp_path / "w.pth", dynamic_img_size=True)
    model = Timm(encoder="test_vit", blocks=[1, 3], enlarge=2, pretrained=str(tmp_path / "w.pth"))
    images = torch.randn(1, 3, 21, 35)
    # 42 and 70, to the nearest whole patches.
    enlarged = nn.functional.interpolate(images, (48, 64), mode="bilinear")
    expected = theirs.get_intermediate_layers(enlarged, [1, 3], reshape=True, norm=True)
    torch.testing.assert_close(loaded(model)(images), list(expected))
    assert (model.stride, Timm(encoder="test_vit").stride) == (1, 16)


def test_an_encoder_of_one_size_sees_tiles():
    model = Timm(encoder="maxvit_pico_rw_256", stages=1)
    encoder, images = model.encoder().eval(), torch.randn(2, 3, 256, 512)
    assert model.stride == 256
    with torch.no_grad():
        torch.testing.assert_close(
            encoder(images)[0][1:, ..., 64:], encoder(images[1:, ..., 256:])[0]
        )


@pytest.mark.parametrize("decoder", ["unet", "fpn", "segformer", "upernet", "linknet"])
def test_the_decoders_are_smps(decoder, tmp_path):
    reference("test_resnet", tmp_path / "w.pth")
    theirs = smp.create_model(decoder, "tu-test_resnet", encoder_weights=None).eval()
    theirs.encoder.model.load_state_dict(torch.load(tmp_path / "w.pth"), strict=False)
    path, images = str(tmp_path / "w.pth"), torch.randn(1, 3, 64, 96)
    model = Timm(encoder="test_resnet", decoder=decoder, blocks=[0, 1, 2, 3, 4], pretrained=path)
    ours = model.decoder(3).eval()
    ours.body.load_state_dict(theirs.decoder.state_dict())
    hidden, _ = ours(loaded(model)(images))
    torch.testing.assert_close(hidden, theirs.decoder(theirs.encoder(images)))


def test_the_normalisation_is_that_of_the_weights():
    assert Timm(encoder="resnet18").normalization() == Model.normalization(None)
    assert Timm(encoder="vit_tiny_patch16_224").normalization() == ((0.5,) * 3, (0.5,) * 3)


def test_the_first_encoder_of_a_process_is_seeded_like_the_second():
    def first_weights():
        torch.manual_seed(0)
        return Timm(encoder="test_byobnet").encoder().state_dict()

    torch.testing.assert_close(first_weights(), first_weights())


def test_settings_survive_storage_and_name_their_weights():
    model = Model.create({"name": "timm", "encoder": "timm/resnet18", "decoder": "fpn"})
    assert model.to_dict()["encoder"] == "resnet18.a1_in1k"
    assert Model.create(model.to_dict()) == model != Timm(encoder="resnet18")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model.encoder=resnett18"], "Did you mean 'resnet18'"),
        (["model.encoder=resnet18.a1"], "no weights 'resnet18.a1'"),
        (["model.encoder=hf-hub:someone/net"], "timm has no encoder"),
        (["model.encoder_name=resnet18"], "Did you mean 'encoder'"),
        (["model.decoder=fcn"], "model.decoder: Input should be 'linear'"),
        (["model.stages=2", "model.blocks=[1]"], "not both"),
        (["model.blocks=[2,1]"], "must ascend"),
        (["model.blocks=[5]"], "has maps 0 to 4"),
        (["model.stages=5"], "has only 4"),
        (["model.decoder=fpn", "model.stages=3"], "fpn takes 4 stages"),
        (["model.decoder=fpn", "model.width=96"], "multiple of 64"),
    ],
)
def test_bad_settings_are_named(overrides, message):
    overrides = ["model.name=timm", "model.encoder=test_resnet", *overrides]
    with pytest.raises(CissegError, match=message):
        load_config("class_inc/cil", overrides=overrides).model.encoder()


def test_random_weights_are_never_inherited_or_silent(caplog):
    def model(*overrides):
        return load_config("class_inc/cil", "benchmarks/bdd_quick", overrides=overrides).model

    assert model("model.name=timm").pretrained == "imagenet"
    assert model("model={name: timm, encoder: resnet18}").pretrained == "imagenet"
    with caplog.at_level(logging.WARNING):
        loaded(model("model.pretrained=none", "model.name=timm", "model.encoder=test_resnet"))
    assert "starts from random weights" in caplog.text


@pytest.mark.parametrize("layer", LAYERS)
def test_a_models_layer_means_the_same_after_any_other(layer):
    alone = load_config("class_inc/cil", f"models/{layer}").model
    assert alone.pretrained == "imagenet"
    benchmarks = ["benchmarks/bdd_quick", "benchmarks/bdd_pretrained"]
    for before in (*benchmarks, *(f"models/{other}" for other in LAYERS)):
        assert load_config("class_inc/cil", before, f"models/{layer}").model == alone


def test_a_file_of_another_network_is_refused(tmp_path):
    reference("test_vit", tmp_path / "w.pth")
    (tmp_path / "w.safetensors").write_text("<html>")
    for file, message in (("w.pth", "does not fit"), ("w.safetensors", "is damaged")):
        with pytest.raises(CissegError, match=message):
            loaded(Timm(encoder="test_resnet", pretrained=str(tmp_path / file)))


OFFLINE = """
import sys, numpy, pytest, cisseg
from cisseg.models import DeepLabV3, Timm
assert "timm" not in sys.modules and "segmentation_models_pytorch" not in sys.modules
print(cisseg.load_model(sys.argv[1], device="cpu")(numpy.zeros((20, 30, 3), "uint8")).shape)
for model in Timm(encoder="test_resnet"), DeepLabV3(pretrained="imagenet"):
    with pytest.raises(cisseg.errors.CissegError, match="Hugging Face(?s:.*)pretrained=FILE"):
        model.load_pretrained(None)
"""


def test_offline_a_stored_run_loads_and_a_download_fails_clearly(classes, tmp_path, monkeypatch):
    published = timm.create_model("test_resnet").state_dict()
    monkeypatch.setattr(Timm, "imagenet_weights", lambda _: published)
    model = Timm(encoder="test_resnet", decoder="segformer", stages=2, width=16)
    trainer(classes, [PLOP()], model, tmp_path / "run", epochs=1).fit()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "empty"))
    assert run_python("-c", OFFLINE, tmp_path / "run").stdout.strip() == "(20, 30)"


@pytest.mark.real_data
@pytest.mark.parametrize("layer", [*LAYERS, "deeplabv3"])
def test_the_published_weights_arrive(layer):
    is_timm = layer != "deeplabv3"
    model = DeepLabV3(pretrained="imagenet", output_stride=16)
    model = load_config("class_inc/cil", f"models/{layer}").model if is_timm else model
    name = model.encoder_name if is_timm else "resnet50.tv_in1k"
    try:
        theirs = timm.create_model(name, pretrained=True).eval()
    except OSError as error:
        pytest.skip(f"cannot download {name}: {error}")
    with torch.no_grad():
        images = torch.randn(1, 3, *theirs.pretrained_cfg["input_size"][1:])
        ours = loaded(model)(images)
        expected = theirs.forward_intermediates(images, norm="vit" in name, intermediates_only=True)
    if is_timm:
        torch.testing.assert_close(ours[-1], expected[-1], rtol=1e-3, atol=1e-3)
    else:
        torch.testing.assert_close(ours[2].relu(), expected[3], rtol=1e-3, atol=1e-3)
