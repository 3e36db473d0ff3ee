"""A finished task's network as tensors and plain data, and back."""

from typing import Any

import torch
from torch import Tensor

from cisseg.errors import CissegError, some
from cisseg.models import Segmenter
from cisseg.runs.modules import describe_module, rebuild_module
from cisseg.runtime.hardware import Hardware

_PROBED_LOGITS = 4096
_TOLERANCE = 0.01  # Of the largest logit: room for another device's rounding.


def network_content(network: Segmenter) -> dict[str, Any]:
    """What `weights/task<N>.pt` holds."""
    adapter_packages = {type(adapter).__module__ for adapter in network.adapters.values()}
    has_foreign_code = not network.model.is_builtin() or any(
        not package.startswith("cisseg.") for package in adapter_packages
    )
    return {
        "heads": network.heads,
        "groups": network.groups,
        "weights": {name: value.cpu() for name, value in network.state_dict().items()},
        "offsets": None if network.offsets is None else network.offsets.cpu(),
        "adapters": {
            name: {"after": layer, "module": describe_module(network.adapters[name])}
            for name, layer in network.adapters.layers.items()
        },
        "frozen": sorted(network.always_frozen),
        "probe": _probe(network) if has_foreign_code else None,
    }


def restore_network(network: Segmenter, content: dict[str, Any], origin: object) -> None:
    """Give a network without decoders those of `content`, its adapters and its weights."""
    try:
        _restore(network, content)
    except (RuntimeError, AttributeError) as error:
        raise CissegError(f"{origin} does not fit the model's present code: {error}") from error
    if content.get("probe") and not _passes(network, content["probe"]):
        raise CissegError(
            f"{origin} no longer gives the logits that it gave when it was stored: the code of its "
            "plug-in model or adapters has been edited. Restore that code."
        )


def _restore(network: Segmenter, content: dict[str, Any]) -> None:
    network.heads = content["heads"]
    for group in content["groups"]:
        network.add_classes(group)
    for name, adapter in content.get("adapters", {}).items():
        network.add_adapter(name, rebuild_module(adapter["module"]), adapter["after"])
    network.always_frozen = set(content.get("frozen", network.always_frozen))
    network.offsets = content.get("offsets")
    network.load_state_dict(content["weights"])


def refuse_unstorable(network: Segmenter) -> None:
    """Refuse a network that a strategy has changed in a way that its stored form would lack."""
    advice = (
        "Give a strategy's modules to task.add_module(name, module), and add after=layer for one "
        "that predictions need."
    )
    content = network_content(network)
    with torch.random.fork_rng([]):
        restored = Segmenter(network.model)
        try:
            _restore(restored, content)
        except RuntimeError as error:
            foreign = sorted(content["weights"].keys() ^ restored.state_dict().keys())
            raise CissegError(
                f"A strategy changed the network's layers ({some(foreign) or error}), so the run "
                f"could not be resumed or used to predict. {advice}"
            ) from error
    if not _passes(restored.to(_device_of(network)), content["probe"] or _probe(network)):
        raise CissegError(
            "A strategy changed what the network computes, with a hook or a replaced layer, and "
            f"the stored run would predict without that. {advice}"
        )


def _probe(network: Segmenter) -> dict[str, Any]:
    """What the network makes of a fixed image, to tell later whether its code still does that."""
    assert network.scale is not None
    return {"size": list(network.scale.crop), "logits": _answer(network, network.scale.crop)}


def _passes(network: Segmenter, probe: dict[str, Any]) -> bool:
    expected, found = probe["logits"], _answer(network, probe["size"])
    allowed = _TOLERANCE * float(expected.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(found, expected, rtol=0, atol=allowed, equal_nan=True)


@torch.no_grad()
def _answer(network: Segmenter, size: tuple[int, int]) -> Tensor:
    height, width = size
    # Smooth waves rather than random numbers, which may differ between versions of torch.
    phases = torch.arange(3 * height * width, dtype=torch.float64) * 0.37
    image = phases.sin().float().view(1, 3, height, width).to(_device_of(network))
    with Hardware(image.device, bf16=False).convolutions():
        logits = network.eval()(image)[0].flatten()
    # A prime step, so that it meets every class, row and column.
    positions = torch.arange(_PROBED_LOGITS) * 1_000_003 % len(logits)
    return logits[positions.to(logits.device)].float().cpu()


def _device_of(network: Segmenter) -> torch.device:
    return next(network.parameters()).device
