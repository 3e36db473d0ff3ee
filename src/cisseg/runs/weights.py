"""A finished task's network as tensors and plain data, and back."""

from typing import Any

import torch

from cisseg.errors import CissegError, some
from cisseg.models import Segmenter
from cisseg.runs.modules import describe_module, rebuild_module


def network_content(network: Segmenter) -> dict[str, Any]:
    """What `weights/task<N>.pt` holds."""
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
    }


def restore_network(network: Segmenter, content: dict[str, Any], origin: object) -> None:
    """Give a network without decoders those of `content`, its adapters and its weights."""
    try:
        _restore(network, content)
    except (RuntimeError, AttributeError) as error:
        raise CissegError(f"{origin} does not fit the model's present code: {error}") from error


def _restore(network: Segmenter, content: dict[str, Any]) -> None:
    network.heads = content["heads"]
    for group in content["groups"]:
        network.add_classes(group)
    for name, adapter in content.get("adapters", {}).items():
        network.add_adapter(name, rebuild_module(adapter["module"]), adapter["after"])
    network.always_frozen = set(content.get("frozen", network.always_frozen))
    network.offsets = content.get("offsets")
    network.load_state_dict(content["weights"])


@torch.no_grad()
def refuse_unstorable(network: Segmenter, crop: tuple[int, int], device: torch.device) -> None:
    """Refuse a network that a strategy has changed in a way that its stored form would lack."""
    advice = (
        "Give a strategy's modules to task.add_module(name, module), and add after=layer for one "
        "that predictions need."
    )
    with torch.random.fork_rng([]):
        restored, content = Segmenter(network.model), network_content(network)
        try:
            _restore(restored, content)
        except RuntimeError as error:
            foreign = sorted(content["weights"].keys() ^ restored.state_dict().keys())
            raise CissegError(
                f"A strategy changed the network's layers ({some(foreign) or error}), so the run "
                f"could not be resumed or used to predict. {advice}"
            ) from error
        images = torch.randn(1, 3, *crop).to(device)
    own, theirs = (each.to(device).eval()(images)[0] for each in (network, restored))
    if not torch.allclose(
        own, theirs, rtol=0, atol=1e-2 * float(own.abs().max().nan_to_num()), equal_nan=True
    ):
        raise CissegError(
            "A strategy changed what the network computes, with a hook or a replaced layer, and "
            f"the stored run would predict without that. {advice}"
        )
