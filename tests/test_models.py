import copy

import pytest
import torch
from torch import nn

from cisseg.check import plain as plain_pytorch
from cisseg.errors import CissegError
from cisseg.models import DeepLabV3, ERFNet, Model, Segmenter
from cisseg.models.erfnet import Block


def grown(model, *groups, heads="shared"):
    network = Segmenter(model, heads)
    for group in groups:
        network.add_classes(group)
    return network.eval()


def parameters(network):
    return sum(weight.numel() for weight in network.parameters())


@pytest.fixture
def textbook():
    torch.manual_seed(0)
    network = plain_pytorch.ERFNet(19).double()
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            for tensor in (module.running_mean, module.running_var, module.weight, module.bias):
                nn.init.uniform_(tensor, 0.5, 1)
        if hasattr(module, "p"):
            module.p = 0
    return network


def imagenet_file(textbook, path, leave_out=None):
    weights = {
        f"module.features.encoder.{k}": v.float() for k, v in textbook.encoder.state_dict().items()
    }
    weights = {
        k: v
        for k, v in weights.items()
        if "num_batches" not in k and not k.endswith(str(leave_out))
    }
    content = {
        "epoch": 90,
        "arch": "erfnet",
        "state_dict": weights | {"module.classifier.linear.bias": torch.ones(9)},
    }
    torch.save(content, path, _use_new_zipfile_serialization=False)
    return str(path)


@pytest.mark.parametrize("mode", ["train", "eval", "frozen"])
def test_erfnet_computes_the_textbook_function(textbook, mode):
    assert parameters(textbook) == 2_064_191
    network = grown(ERFNet(dropout=0), range(19)).double().channels_last()
    weights = ERFNet().adapt_pretrained(
        {k.replace("encoder.", "E."): v for k, v in textbook.state_dict().items()}
    )
    network.load_state_dict(
        {f"encoder.{k[2:]}" if k[:2] == "E." else f"decoders.0.{k}": v for k, v in weights.items()}
    )
    textbook.train(mode == "train")
    network = network.frozen_copy() if mode == "frozen" else network.train(mode == "train")
    images = torch.randn(2, 3, 32, 48, dtype=torch.float64, requires_grad=True)
    ours, theirs = network(images)[0], textbook(images)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        *(torch.autograd.grad(out.square().mean(), images) for out in (ours, theirs))
    )


@pytest.mark.parametrize("classes", [1, 8, 19])
def test_the_gpus_matrix_product_is_the_same_classifier(classes):
    layer, x = ERFNet().decoder(classes).classifier, torch.randn(2, 16, 5, 7)
    plain, product = layer(x), layer.as_product(x)
    torch.testing.assert_close(product, plain)
    gradients = (
        torch.autograd.grad(y.square().mean(), [layer.weight, layer.bias]) for y in (product, plain)
    )
    torch.testing.assert_close(*gradients)


def test_deeplab_is_torchvisions():
    from torchvision.models.segmentation import deeplabv3_resnet50

    theirs = deeplabv3_resnet50(weights_backbone=None, num_classes=19, aux_loss=False).eval()
    ours = grown(DeepLabV3(), range(19))
    ours.encoder.load_state_dict(theirs.backbone.state_dict())
    ours.decoders[0].load_state_dict(theirs.classifier.state_dict())
    images = torch.randn(1, 3, 33, 47)
    assert parameters(ours) == 39_638_355
    torch.testing.assert_close(ours(images)[0], theirs(images)["out"])


def test_deeplab_101_gives_plop_its_stages_before_their_activation():
    from torchvision.models import resnet101
    from torchvision.models.segmentation.deeplabv3 import DeepLabHead

    model = Model.create({"name": "deeplabv3", "depth": "101", "output_stride": "16"})
    resnet = resnet101(replace_stride_with_dilation=[False, False, True], zero_init_residual=True)
    for layer in (resnet.layer1, resnet.layer2, resnet.layer3, resnet.layer4):
        nn.init.ones_(layer[-1].bn3.weight)
    head, encoder, decoder = DeepLabHead(2048, 5, (6, 12, 18)), model.encoder(), model.decoder(5)
    assert not encoder.load_state_dict(resnet.state_dict(), strict=False).missing_keys
    decoder.load_state_dict(head.state_dict())
    images = torch.randn(1, 3, 16, 320)
    features = encoder.eval()(images)
    pyramid, hidden, logits = decoder.eval()(features)
    x = resnet.eval().maxpool(resnet.relu(resnet.bn1(resnet.conv1(images))))
    for feature, layer in zip(features, list(resnet.children())[4:8], strict=True):
        x = layer(x)
        assert feature.min() < 0
        torch.testing.assert_close(feature.relu(), x)
    assert logits.shape == (1, 5, 1, 20)
    torch.testing.assert_close([pyramid, logits], [head.eval()[0](x), head(x)])
    torch.testing.assert_close(head[-1](hidden), logits)


def test_deeplabs_distilled_map_has_no_dropout():
    decoder, features = DeepLabV3().decoder(2).train(), [torch.randn(2, 2048, 2, 2)]
    first, second = decoder(features), decoder(features)
    assert torch.equal(first[0], second[0])
    assert not torch.equal(first[-1], second[-1])


def test_deeplab_loads_torchvisions_resnet(tmp_path):
    from torchvision.models import resnet50

    resnet, model = resnet50(), DeepLabV3(pretrained=str(tmp_path / "resnet.pth"))
    torch.save(resnet.state_dict(), model.pretrained)
    model.load_pretrained(encoder := model.encoder())
    assert torch.equal(encoder.layer4[2].conv3.weight, resnet.layer4[2].conv3.weight)


@pytest.mark.parametrize("heads", ["shared", "per_task"])
def test_growing_keeps_the_old_logits(heads):
    network, images = grown(ERFNet(), [3, 1], heads=heads), torch.randn(1, 3, 21, 35)
    before = network(images)[0]
    network.add_classes([1, 3])
    assert network.classes == [3, 1]
    network.add_classes([1, 7, 0])
    after = network.eval()(images)[0]
    assert (network.classes, after.shape) == ([3, 1, 7, 0], (1, 4, 21, 35))
    assert len(network.decoders) == (1 if heads == "shared" else 2)
    torch.testing.assert_close(after[:, :2], before)


def test_the_imagenet_encoder_is_downloaded_once_and_keeps_its_function(
    textbook, tmp_path, cache, monkeypatch
):
    imagenet_file(textbook, tmp_path / "encoder.pth.tar")
    monkeypatch.setattr(ERFNet, "imagenet_url", (tmp_path / "encoder.pth.tar").as_uri())
    model, images = ERFNet(pretrained="imagenet"), torch.randn(1, 3, 16, 32)
    model.load_pretrained(model.encoder())
    (tmp_path / "encoder.pth.tar").unlink()
    model.load_pretrained(encoder := model.encoder().eval())
    torch.testing.assert_close(
        encoder(images)[-1], textbook.float().eval().encoder(images), rtol=1e-4, atol=1e-4
    )


def test_it_never_falls_back_to_random_weights(textbook, tmp_path, cache, monkeypatch):
    monkeypatch.setattr(ERFNet, "imagenet_url", (tmp_path / "missing").as_uri())
    (tmp_path / "page.html").write_text("<html>")
    for pretrained, message in (
        ("imagenet", "Cannot download"),
        ("imagnet", "is not a file"),
        (str(tmp_path / "page.html"), "is damaged"),
        (imagenet_file(textbook, tmp_path / "a", "layers.9.bn2.weight"), r"layers\.9\.bn2\.weight"),
        (
            imagenet_file(textbook, tmp_path / "b", "layers.9.conv1x3_2.bias"),
            r"layers\.9\.conv1x3_2\.bias",
        ),
    ):
        with pytest.raises(CissegError, match=message):
            ERFNet(pretrained=pretrained).load_pretrained(ERFNet().encoder())


@pytest.mark.parametrize("dilation", [1, 4])
def test_the_folded_block_is_as_close_to_float64_as_bf16_allows(dilation):
    torch.manual_seed(0)
    block, x = Block(16, 0.3, dilation), torch.randn(2, 16, 9, 14).bfloat16()
    block(x.float())  # So that BatchNorm has statistics to fold.
    frozen = copy.deepcopy(block.eval())
    frozen.fold_norms()
    given = x.contiguous(memory_format=torch.channels_last)
    folded = frozen.bfloat16().requires_grad_(False)(given)
    torch.testing.assert_close(folded.double(), block.double()(x.double()), atol=0.04, rtol=0.02)
    assert torch.equal(given, x)
