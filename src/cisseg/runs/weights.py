"""A finished task's network as tensors and plain data, and back."""

from typing import Any

import torch

from cisseg.errors import CissegError, some
from cisseg.models import Segmenter
from cisseg.runs.modules import describe_module, rebuild_module
from cisseg.runs.probe import passes, probe_of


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
        "probe": probe_of(network) if has_foreign_code else None,
    }


def restore_network(network: Segmenter, content: dict[str, Any], origin: object) -> None:
    """Give a network without decoders those of `content`, its adapters and its weights."""
    try:
        _restore(network, content)
    except (RuntimeError, AttributeError) as error:
        raise CissegError(f"{origin} does not fit the model's present code: {error}") from error
    if content.get("probe") and not passes(network, content["probe"]):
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
    if not passes(
        restored.to(next(network.parameters()).device), content["probe"] or probe_of(network)
    ):
        raise CissegError(
            "A strategy changed what the network computes, with a hook or a replaced layer, and "
            f"the stored run would predict without that. {advice}"
        )
