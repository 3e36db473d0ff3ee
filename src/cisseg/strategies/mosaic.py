"""Mosaic, our own method for new classes, new domains, and both at once."""

from typing import Annotated, ClassVar

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from cisseg.classes import VOID
from cisseg.losses import distillation, pixel_cross_entropy, unbiased_distillation
from cisseg.models import Heads
from cisseg.strategies.buffer import Selection, update_buffer
from cisseg.strategies.context import TaskContext
from cisseg.strategies.mib import split_background
from cisseg.strategies.strategy import Batch, Step, Strategy

_Share = Annotated[float, Field(ge=0, le=1)]


class Mosaic(Strategy):
    """Cuts a few stored images into ever new ones, and asks of each pixel only what is known."""

    heads: ClassVar[Heads | None] = "shared"
    background: ClassVar[bool] = True
    acts_on_first_task: ClassVar[bool] = False
    min_batch_size: ClassVar[int] = 2

    size: PositiveInt = 32
    """Stored images."""
    selection: Selection = "balanced"
    """How they are chosen."""
    stored_share: Annotated[float, Field(gt=0, lt=1)] = 0.25
    """Their share of each batch. A task takes no more steps for them."""
    paste: _Share = 0.5
    """The chance that a new image receives a stored image's rare objects."""
    rare: _Share = 0.02
    """A class is rare if it covered less than this share of its task's pixels."""
    splice: bool = True
    """Join stored images in pairs at a random column."""
    jitter: NonNegativeFloat = 0.3
    """The strength of the stored images' colour jitter."""
    domain_lr_scale: PositiveFloat = 0.2
    """Multiplies the learning rate in a task that brings no new class."""

    def begin_task(self, task: TaskContext) -> None:
        task.use_teacher()
        split_background(task)
        task.replay(self.state["buffer"], self.stored_share, extra_steps=False)
        if not task.new_outputs:
            task.scale_learning_rate(self.domain_lr_scale)
        self._is_rare = torch.zeros(VOID + 1, dtype=torch.bool, device=task.device)
        shares = self.state["shares"][task.model.classes[1 : task.old_outputs]]
        self._is_rare[1 : task.old_outputs] = shares < self.rare

    def edit_batch(self, batch: Batch) -> Batch:
        new = len(batch.images) - batch.stored
        images, labels, noise = batch.images[new:], batch.labels[new:], batch.noise[new:]
        width = images.shape[-1]
        columns = torch.arange(width, device=images.device)

        change = self.jitter * (2 * noise[:, :5, None, None] - 1)
        images = images * (1 + change[:, :1]) + change[:, 1:2] + change[:, 2:] / 2
        if self.splice:
            left = (columns < width * (0.25 + noise[:, 5:6] / 2))[:, None]
            images = torch.where(left[:, None], images, images.roll(1, 0))
            labels = torch.where(left, labels, labels.roll(1, 0))

        # Objects move sideways only, since their height in the picture tells their distance.
        donors = torch.arange(new, device=images.device) % batch.stored
        shift = ((batch.noise[:new, :1] - 0.5) * width).long()
        source = (columns - shift)[:, None].expand(-1, labels.shape[1], -1)
        inside, source = (source >= 0) & (source < width), source.clamp(0, width - 1)
        moved_labels = labels[donors].gather(2, source)
        moved = images[donors].gather(3, source[:, None].expand(-1, 3, -1, -1))
        pasted = self._is_rare[moved_labels] & inside & (batch.noise[:new, 1:2, None] < self.paste)
        return batch._replace(
            images=torch.cat([torch.where(pasted[:, None], moved, batch.images[:new]), images]),
            labels=torch.cat([torch.where(pasted, moved_labels, batch.labels[:new]), labels]),
        )

    def losses(self, step: Step) -> dict[str, Tensor]:
        # A stored image's labels would be learned by heart; the teacher's softmax is not.
        labels = torch.where(step.replayed, VOID, step.labels)
        # An unlabelled pixel of a new image is known to be of no new class. One of a stored
        # image is not, so there the teacher's background may go to any of them.
        kd = torch.where(
            step.replayed,
            unbiased_distillation(step.log_probs, step.teacher_log_probs),
            distillation(step.log_probs, step.teacher_log_probs),
        )
        ce_weights, kd_weights = step.label_weights(labels).float(), (labels == VOID).float()
        if step.class_weights is not None:
            teacher = step.teacher_log_probs.exp()
            kd_weights *= (teacher * step.class_weights[: teacher.shape[1], None, None]).sum(1)
        # One mean over all pixels keeps old and new classes on one scale.
        weights = ce_weights + kd_weights
        return {
            "ce": step.mean(pixel_cross_entropy(step.log_probs, labels), weights),
            "kd": step.mean(kd * (labels == VOID), weights),
        }

    def end_task(self, task: TaskContext) -> None:
        buffer = self.state.get("buffer")
        self.state["buffer"] = update_buffer(buffer, task, self.size, self.selection)
        shares = torch.from_numpy(task.images.class_shares)
        self.state["shares"] = torch.maximum(shares, self.state.get("shares", shares).cpu())
