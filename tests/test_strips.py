"""Convolutions in strips against torch's own, in float64."""

import random

import pytest
import torch
import torch.nn.functional as F

from cisseg.models import strips
from cisseg.models.strips import StripConv


def output_and_gradients(conv, x, upstream, plain):
    inputs = [tensor for tensor in (x, *conv.parameters()) if tensor.requires_grad]
    y = F.conv2d(x, conv.weight, conv.bias, 1, "same", conv.dilation) if plain else conv(x)
    return y, *torch.autograd.grad(y.relu_(), inputs, upstream)


@pytest.fixture
def small_cache(monkeypatch):
    for name in ("_STRIP_BYTES", "_SMALLEST_IMAGE_BYTES", "_SMALLEST_IMAGE_BYTES_WITH_OVERLAP"):
        monkeypatch.setattr(strips, name, 512)


def test_any_shape_gives_torchs_output_and_gradients(small_cache):
    rng, cut = random.Random(0), set()
    torch.manual_seed(0)
    for _ in range(200):
        d = rng.choice([1, 2, 4])
        kernel, dilation = rng.choice([((3, 1), (d, 1)), ((1, 3), (1, d))])
        conv = StripConv(3, kernel, dilation, bias=rng.random() < 0.5).double()
        x = torch.randn(rng.randint(1, 3), 3, rng.randint(1, 40), rng.randint(1, 9)).double()
        x = x.contiguous(memory_format=rng.choice([torch.channels_last, torch.contiguous_format]))
        x.requires_grad_(rng.random() < 0.8)
        upstream = torch.randn_like(x)
        ours, theirs = (output_and_gradients(conv, x, upstream, plain) for plain in (False, True))
        torch.testing.assert_close(ours, theirs)
        if strips._strip_rows(x, conv.padding[0]) not in (None, x.shape[2]):
            cut.add((kernel, d))
    assert len(cut) == 6


@pytest.mark.parametrize("kernel", [(3, 1), (1, 3)])
def test_the_papers_size_under_autocast_is_as_close_as_bf16_allows(kernel):
    torch.manual_seed(0)
    conv = StripConv(64, kernel)
    x, upstream = torch.randn(2, 1, 128, 256, 64).bfloat16().permute(0, 1, 4, 2, 3)
    assert strips._strip_rows(x, conv.padding[0]) == 8
    with torch.autocast("cpu", torch.bfloat16):
        y = conv(x.requires_grad_())
    ours = y, *torch.autograd.grad(y, [x, *conv.parameters()], upstream)
    x, conv = x.double(), conv.double()
    y = F.conv2d(x, conv.weight, conv.bias, padding="same")
    exact = y, *torch.autograd.grad(y, [x, *conv.parameters()], upstream.double())
    for rounded, value in zip(ours, exact, strict=True):
        assert (rounded - value).norm() < 0.005 * value.norm()


@pytest.mark.parametrize("kernel", [(3, 1), (1, 3)])
def test_second_derivatives_and_gradients_per_image_still_work(small_cache, kernel):
    torch.manual_seed(0)
    conv, x = StripConv(2, kernel).double(), torch.randn(2, 2, 8, 5).double()

    def apply(weight, x):
        return torch.func.functional_call(conv, {"weight": weight}, x)

    assert strips._strip_rows(x, conv.padding[0]) == 4
    assert torch.autograd.gradgradcheck(apply, (conv.weight, x.requires_grad_()), fast_mode=True)
    gradient = torch.func.grad(lambda weight, image: apply(weight, image[None]).square().sum())
    each = torch.func.vmap(gradient, in_dims=(None, 0))(conv.weight, x)
    whole = F.conv2d(x[1:], conv.weight, conv.bias, padding="same").square().sum()
    torch.testing.assert_close(each[1], torch.autograd.grad(whole, conv.weight)[0])
