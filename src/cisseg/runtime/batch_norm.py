"""BatchNorm with the statistics of all processes' samples."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cisseg.runtime import distributed


def synchronize_layers(network: nn.Module, device: torch.device) -> None:
    """On GPUs, replace the BatchNorm layers below `network` with synchronised ones."""
    if distributed.count() == 1 or device.type != "cuda":
        return
    # torch's own converter would drop the activation inside timm's layers.
    from timm.layers import convert_sync_batchnorm

    for path, layer in list(network.named_modules()):
        if isinstance(layer, nn.BatchNorm2d):
            network.set_submodule(path, convert_sync_batchnorm(layer))


def synchronized_on_cpu(device: torch.device) -> AbstractContextManager[Any]:
    """The same for a forward pass on CPUs, whose tensors torch's SyncBatchNorm refuses."""
    return _Synchronized() if distributed.count() > 1 and device.type == "cpu" else nullcontext()


class _Synchronized(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is F.batch_norm and kwargs["training"]:
            return _batch_norm(*args, **kwargs)
        return function(*args, **kwargs or {})


def _batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    x = input.float().movedim(1, -1)
    axes = tuple(range(x.ndim - 1))
    values = x[..., 0].numel() * distributed.count()
    mean = _AllReduce.apply(x.sum(axes)) / values
    variance = _AllReduce.apply((x - mean).square().sum(axes)) / values
    if running_mean is not None and running_var is not None:
        running_mean.lerp_(mean.detach(), momentum)
        running_var.lerp_(variance.detach() * values / (values - 1), momentum)
    x = (x - mean) * (variance + eps).rsqrt()
    if weight is not None:
        x = x * weight + bias
    return x.movedim(-1, 1).to(input.dtype)


class _AllReduce(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, tensor: Tensor) -> Tensor:
        return distributed.all_reduce(tensor)

    @staticmethod
    def backward(_: Any, gradient: Tensor) -> Tensor:
        return distributed.all_reduce(gradient)
