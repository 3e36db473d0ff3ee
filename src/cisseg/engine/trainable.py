"""Which parameters a task trains, at which rate, and which it must leave alone."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cisseg.engine.objective import Objective
from cisseg.engine.program import ParameterGroup, TaskProgram
from cisseg.errors import CissegError
from cisseg.models import Segmenter
from cisseg.recipe import Recipe


def frozen_by_model(network: Segmenter) -> list[nn.Module]:
    """The modules whose parameters all came frozen, and which no strategy has thawed."""

    def is_frozen(path: str, module: nn.Module) -> bool:
        weights = dict(module.named_parameters(path))
        came_frozen = bool(weights) and weights.keys() <= network.always_frozen
        return came_frozen and not _trains(module)

    return [module for path, module in network.named_modules() if is_frozen(path, module)]


def is_frozen_copy(
    network: Segmenter, previous: Segmenter, frozen: Sequence[nn.Module], new_adapters: list[str]
) -> bool:
    """Whether the encoder of `network` computes what that of `previous` does, and always will."""
    parts = [network.encoder, *network.adapters.within("encoder")]
    if any(network.adapters[name] in parts for name in new_adapters):
        return False
    in_eval_mode = {inner for module in frozen for inner in module.modules()}
    if any(part not in in_eval_mode or _trains(part) for part in parts):
        return False
    old_parts = [previous.encoder, *previous.adapters.within("encoder")]
    now, before = (nn.ModuleList(each).state_dict() for each in (parts, old_parts))
    return now.keys() == before.keys() and all(torch.equal(now[k], before[k]) for k in now)


def _trains(module: nn.Module) -> bool:
    return any(weight.requires_grad for weight in module.parameters())


def parameter_groups(
    objective: Objective, recipe: Recipe, module_scales: Sequence[tuple[nn.Module, float]]
) -> list[ParameterGroup]:
    """All that has `requires_grad`, by its factor on the learning rate."""
    scales = {weight: 1.0 for weight in objective.parameters() if weight.requires_grad}
    for module, factor in [(objective.network.encoder, recipe.encoder_lr_scale), *module_scales]:
        for weight in module.parameters():
            if weight in scales:
                scales[weight] *= factor
    groups = defaultdict(list)
    for weight, scale in scales.items():
        groups[scale].append(weight)
    return [ParameterGroup(weights, scale) for scale, weights in groups.items()]


def refuse_untrained(program: TaskProgram, loss: Tensor) -> None:
    """Refuse parameters that `loss` needs and no optimizer holds, and adapters that it skips."""
    reached = _leaves_behind(loss)
    groups = [group.parameters for group in program.parameter_groups]
    for strategy in program.objective.strategies:
        for value in vars(strategy).values():
            if isinstance(value, torch.optim.Optimizer):
                groups += [group["params"] for group in value.param_groups]
    for leaf in reached - {weight for group in groups for weight in group}:
        if orphan := _name_of(leaf, program):
            raise CissegError(
                f"{orphan} gets gradients, but no optimizer holds it. In begin_task, give its "
                "module to task.add_module(name, module), or turn off its requires_grad."
            )
    for name in program.new_adapters:
        adapter = program.network.adapters[name]
        if _trains(adapter) and reached.isdisjoint(adapter.parameters()):
            raise CissegError(
                f"The adapter '{name}' has no effect on the losses. Is its layer, "
                f"{program.network.adapters.layers[name]}, called when the network runs?"
            )


def _leaves_behind(loss: Tensor) -> set[Tensor]:
    found, seen, pending = set(), set(), [loss.grad_fn]
    while pending:
        node = pending.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        leaf = getattr(node, "variable", None)
        if leaf is not None:
            found.add(leaf)
        pending += [earlier for earlier, _ in node.next_functions]
    return found


def _name_of(leaf: Tensor, program: TaskProgram) -> str | None:
    """None for a tensor that lives for one step, such as an image that a method attacks."""
    for strategy in program.objective.strategies:
        kept = vars(strategy) | {f"state['{key}']": value for key, value in strategy.state.items()}
        for name, value in kept.items():
            weights = list(value.parameters()) if isinstance(value, nn.Module) else [value]
            if any(weight is leaf for weight in weights):
                return f"{type(strategy).__name__}.{name}"
    return f"A parameter of shape {list(leaf.shape)}" if isinstance(leaf, nn.Parameter) else None
