"""What a strategy may see of a task, and how it shapes the task's training."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from cisseg.data import Images
from cisseg.errors import CissegError
from cisseg.models import Segmenter
from cisseg.models.adapters import Adapters
from cisseg.models.growth import inherit_weights
from cisseg.strategies.step import Features, Step

AnyModule = TypeVar("AnyModule", bound=nn.Module)


class Exemplars(NamedTuple):
    """The arguments of `TaskContext.replay`."""

    handles: Tensor
    share: float
    extra_steps: bool


@dataclass
class TaskDraft:
    """Collects the strategies' choices for one task. The engine makes its program from them."""

    teacher: bool = False
    takes_steps: bool = True
    lr_scale: float = 1
    module_lr_scales: list[tuple[nn.Module, float]] = field(default_factory=list)
    frozen: list[nn.Module] = field(default_factory=list)
    modules: dict[tuple[int, str], nn.Module] = field(default_factory=dict)
    """By the strategy's position and the module's name, which has no dot."""
    adapters: list[str] = field(default_factory=list)
    exemplars: Exemplars | None = None
    offsets: Tensor | None = None
    told_last: set[int] = field(default_factory=set)
    """The strategies that learned that no task follows, and that may have kept nothing."""


@dataclass
class TaskContext:
    """The `task` of `begin_task` and `end_task`.

    It holds nothing of earlier tasks' data, of later tasks, of hold-outs or of validation.
    """

    index: int
    """The task's position, from 0."""
    classes: tuple[int, ...]
    """The classes that are labelled in this task, apart from a background."""
    images: Images
    """Its training images, with its labels."""
    has_background: bool
    """Whether the protocol has a background, which is then output 0."""
    model: Segmenter
    """The student, which already has outputs for the new classes."""
    old_shapes: dict[str, torch.Size]
    """The shape of each parameter and buffer before this task. New ones are missing."""
    old_outputs: int
    device: torch.device
    rng: np.random.Generator
    """Seeded by the run and the task."""
    each_image: Callable[[Images], Iterator[Step]]
    """Passes this process's share of some of `images`, one at a time and whole, in eval mode."""
    logits_of: Callable[[Images], Iterator[Tensor]]
    """The same pass, for the logits of all outputs alone, without gradients."""
    features_of: Callable[[Images], Iterator[Features]]
    """The same pass through the encoder alone, several images at a time, without gradients."""
    class_weights: Tensor | None
    """For each output, if the recipe sets `class_weights`."""
    sum_over_processes: Callable[[Tensor], Tensor]
    _draft: TaskDraft
    _position: int
    _state: dict[str, Tensor]
    _is_last: bool

    @property
    def is_last(self) -> bool:
        """Whether no task follows. A run whose strategy was told so cannot take more tasks."""
        if self._is_last:
            self._draft.told_last.add(self._position)
        return self._is_last

    @property
    def new_outputs(self) -> int:
        """How many outputs this task added."""
        return len(self.model.classes) - self.old_outputs

    def use_teacher(self) -> None:
        """Run the previous task's model beside the student. The first task has none."""
        self._draft.teacher = self.index > 0

    def take_no_steps(self) -> None:
        """Go straight to `end_task`, for a method that does not learn by gradients."""
        self._draft.takes_steps = False

    def scale_learning_rate(self, factor: float, module: nn.Module | None = None) -> None:
        """Multiply this task's rate, for everything or for the parameters of one `module`."""
        if module is None:
            self._draft.lr_scale *= factor
        else:
            self._draft.module_lr_scales.append((module, factor))

    def freeze(self, module: nn.Module) -> None:
        """For this task, keep its weights and statistics as they are, and run it in eval mode."""
        # Masking would not do: weight decay erases a weight whose gradient is merely zero.
        module.requires_grad_(False)
        self._draft.frozen.append(module)

    def add_module(self, name: str, module: AnyModule, after: nn.Module | None = None) -> AnyModule:
        """Have `module` moved to the device, trained, checkpointed and synchronised; return it.

        A module that gets the name of an earlier task's continues from that one's weights.

        Args:
            name: A Python identifier.
            module: Those of its parameters that have `requires_grad` are trained.
            after: A layer of `model`. The module then stays in the network, for later tasks and
                for predictions, and the layer's output becomes `module(its input, its output)`.
        """
        if not name.isidentifier() or hasattr(Adapters(), name):
            raise CissegError(f"'{name}' cannot name a module. Use a word such as 'projector'.")
        module.to(self.device)
        if after is None:
            self._own(name, module)
        else:
            self._put_into_network(name, module, after)
        return module

    def _own(self, name: str, module: nn.Module) -> None:
        if (self._position, name) in self._draft.modules:
            raise CissegError(f"A strategy adds two modules named '{name}' in one task.")
        earlier = {
            key.removeprefix(f"{name}."): weight
            for key, weight in self._state.items()
            if key.startswith(f"{name}.")
        }
        _continue_from(earlier, module, name)
        self._draft.modules[self._position, name] = module

    def _put_into_network(self, name: str, module: nn.Module, layer: nn.Module) -> None:
        paths = {known: path for path, known in self.model.named_modules() if path}
        if layer not in paths:
            raise CissegError(f"The adapter '{name}' must come after a layer of task.model.")
        own_weights = {*self.model.encoder.parameters(), *self.model.decoders.parameters()}
        if not own_weights.isdisjoint(module.parameters()):
            raise CissegError(
                f"The adapter '{name}' holds a layer of the network. It gets that layer's input "
                "and output, and need not call it."
            )
        if name in self._draft.adapters:
            raise CissegError(f"Two adapters are named '{name}' in one task.")
        if name in self.model.adapters:
            _continue_from(self.model.adapters[name].state_dict(), module, name)
        self.model.add_adapter(name, module, paths[layer])
        self._draft.adapters.append(name)

    def shift_logits(self, offsets: Tensor) -> None:
        """In `end_task`: add one number to each output's logit, until the next task begins."""
        self._draft.offsets = offsets

    def store(self, indices: list[int]) -> Tensor:
        """Handles for some of `images`, one a row, to keep in `state` and `replay` later."""
        handles = [[self.index, index] for index in indices]
        return torch.tensor(handles, dtype=torch.int64).view(-1, 2)

    def replay(self, handles: Tensor, share: float = 0.5, extra_steps: bool = True) -> None:
        """Fill `share` of each batch with stored images, which keep their own task's labels.

        With `extra_steps`, an epoch is still one pass over this task's images. Without, it has
        as many steps as it would without replay.
        """
        if self._draft.exemplars is not None:
            raise CissegError("Two of the strategies replay images. Keep one of them.")
        if len(handles):
            self._draft.exemplars = Exemplars(handles, share, extra_steps)


def _continue_from(earlier: dict[str, Tensor], module: nn.Module, name: str) -> None:
    try:
        inherit_weights(module, earlier)
    except (KeyError, RuntimeError, IndexError) as error:
        raise CissegError(
            f"The module '{name}' cannot continue from an earlier task's of that name ({error}). "
            "Give it a new name to start afresh."
        ) from error
