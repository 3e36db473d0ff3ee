"""Takes steps that leave no trace, to compare faster ways of running them with the eager one."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from cisseg.engine.step import TrainingStep
from cisseg.runtime.capture import on_stream, reads_back
from cisseg.runtime.snapshot import Snapshot

Update = Callable[[], Tensor]
Outcome = dict[str, dict[str, Tensor]]
"""The losses, gradients and buffers after a step, each by name."""

# By whether the network runs in bf16: a change that rounds the images differently, and the share
# by which results may differ beyond what that change does to them.
_NUDGE = {True: 2.0**-7, False: 2.0**-17}
_TOLERANCE = {
    True: {"loss": 1e-2, "gradient of": 5e-2, "buffer": 2e-2},
    False: {"loss": 1e-3, "gradient of": 1e-2, "buffer": 1e-3},
}
_TIMES_ROUNDING = 4


class Trial:
    """Remembers the state before `step`. Whatever happens, `undo` must be called in the end."""

    def __init__(self, training: TrainingStep, step: int) -> None:
        self._training, self._step = training, step
        self.stream: torch.cuda.Stream | None = None
        """Where steps run. A graph is captured on a side stream, on which they have run before."""
        self.python_change: str | None = None
        """The name of some Python state that the step changes."""
        self._references: tuple[Outcome, Outcome] | None = None
        self._eager: Update = partial(training.update, training.losses)
        training.load(step)
        self._origin, self._restore_optimizer = self._remember()
        self._rewind: Callable[[], None] = self.undo

    @property
    def unrestorable(self) -> list[str]:
        """State that a step might change, and that could not be put back."""
        return self._origin.unrestorable

    def warm_up(self) -> None:
        """Take one eager step, and note any Python state that it changed.

        Comparisons start from here, where penalties and layers that start at zero have woken.
        """
        self._eager()
        self.python_change = self._origin.python_change()
        snapshot, restore_optimizer = self._remember()

        def rewind() -> None:
            snapshot.restore()
            restore_optimizer()

        self._rewind = rewind

    def reads_back(self) -> bool:
        """Whether the step waits for the GPU."""
        self._ready(self._step)
        return reads_back(self._eager)

    def rehearse(self, update: Update) -> None:
        """Run `update` on another batch than that of the comparison."""
        self._ready(self._step)
        with on_stream(self.stream):
            update()

    def disagreement(self, update: Update) -> str | None:
        """The first result in which `update` differs from the eager step by more than rounding."""
        expected, nudged = self.take_references()
        found = self._outcome(update)
        for kind, tolerance in _TOLERANCE[self._training.hardware.bf16].items():
            if found[kind].keys() != expected[kind].keys():
                return f"the {kind} {min(found[kind].keys() ^ expected[kind].keys())}"
            norms = [float(value.norm()) for value in expected[kind].values()]
            typical = sum(norms) / max(1, len(norms))
            for (name, value), norm in zip(expected[kind].items(), norms, strict=True):
                rounding = (nudged[kind][name] - value).norm()
                allowed = _TIMES_ROUNDING * rounding + tolerance * (norm + 0.1 * typical)
                if not (found[kind][name] - value).norm() <= allowed:
                    return f"the {kind} {name}"
        return None

    def take_references(self) -> tuple[Outcome, Outcome]:
        """The eager step's outcome, and the same with other rounding as a yardstick."""
        if self._references is None:
            training = self._training
            nudged = partial(
                training.update, partial(training.losses, _NUDGE[training.hardware.bf16])
            )
            self._references = self._outcome(self._eager), self._outcome(nudged)
        return self._references

    def undo(self) -> None:
        """Put back all that the trial changed."""
        self._origin.restore()
        self._restore_optimizer()

    def _remember(self) -> tuple[Snapshot, Callable[[], None]]:
        objective = self._training.program.objective
        roots = {f"strategy {n}": strategy for n, strategy in enumerate(objective.strategies)}
        roots |= {"the model": objective.network.model, "the network": objective}  # type: ignore[dict-item]
        if objective.teacher is not None:
            roots |= {"the teacher": objective.teacher.network}  # type: ignore[dict-item]
        return Snapshot(roots, objective.hardware.device), self._training.optimizer.remember()

    def _ready(self, step: int) -> None:
        self._rewind()
        self._training.load(step)
        self._training.feed.settle()

    def _outcome(self, update: Update) -> Outcome:
        training = self._training
        self._ready(self._step + 1)
        with on_stream(self.stream):
            terms = update()
        objective = training.program.objective
        outcome = {
            "loss": dict(zip(training.names, terms, strict=True)),
            "gradient of": {
                n: w.grad for n, w in objective.named_parameters() if w.grad is not None
            },
            "buffer": dict(objective.named_buffers()),
        }
        return {
            kind: {name: value.to("cpu", torch.float32, copy=True) for name, value in part.items()}
            for kind, part in outcome.items()
        }
