"""From a stored run back to its network."""

import importlib.util
from pathlib import Path

from cisseg.errors import CissegError
from cisseg.models import Model, Segmenter
from cisseg.results import Results, RunFiles
from cisseg.runs.modules import class_names
from cisseg.runs.record import trained_scale
from cisseg.runs.tensors import load_tensors
from cisseg.runs.weights import restore_network


def stored_network(run: Results, after: str | int = -1) -> Segmenter:
    """The network of `run` after the task of that name or position, on the CPU."""
    if run.path is None:
        raise CissegError("This run stored no weights. Give its Trainer an `out` folder.")
    refuse_code_from(run.path, run.settings["model"]["name"])
    try:
        network = Segmenter(Model.create(run.settings["model"]))
    except ValueError as error:
        raise CissegError(f"Cannot build the model of {run.path}: {error}") from error
    index = run.position(after)
    load_weights(network, RunFiles(run.path), index)
    network.scale = trained_scale(run.settings, index)
    return network


def load_weights(network: Segmenter, files: RunFiles, index: int) -> None:
    """Into a network without decoders, those of the finished task at `index`."""
    content = load_tensors(files.weights(index))
    for adapter in content.get("adapters", {}).values():
        for name in class_names(adapter["module"]):
            refuse_code_from(files.folder, name)
    restore_network(network, content, files.weights(index))


def refuse_code_from(folder: Path, plugin: str) -> None:
    """A run from a stranger may name a plug-in, but may not bring the code along."""
    package = plugin.partition(":")[0].partition(".")[0]
    if ":" not in plugin or package in ("", "__main__"):
        return
    spec = importlib.util.find_spec(package)
    places = [spec.origin or "", *(spec.submodule_search_locations or ())] if spec else []
    if any(place and Path(place).resolve().is_relative_to(folder.resolve()) for place in places):
        raise CissegError(
            f"{folder} names the plug-in '{plugin}' and holds its code. cisseg runs no code from a "
            "run's folder: read the module, then move it elsewhere."
        )
