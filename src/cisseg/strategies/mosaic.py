"""Mosaic, our own method for new classes, new domains, and both at once."""

from typing import Annotated, ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor

from cisseg.classes import VOID
from cisseg.models import Heads
from cisseg.strategies.buffer import Selection, update_buffer
from cisseg.strategies.calibration import calibrate
from cisseg.strategies.context import TaskContext
from cisseg.strategies.step import Batch, Step
from cisseg.strategies.strategy import Strategy

_ShareOfBatch = Annotated[float, Field(gt=0, lt=1)]


class Mosaic(Strategy):
    """Distillation with a few exemplars, which are spliced and pasted into ever new samples.

    It is cisseg's own method for new classes, new domains and both at once; docs/methods.md gives
    its loss.
    """

    heads: ClassVar[Heads | None] = "shared"
    acts_on_first_task: ClassVar[bool] = False
    min_batch_size: ClassVar[int] = 2

    size: NonNegativeInt = 32
    """Stored images."""
    selection: Selection = "balanced"
    """How they are chosen."""
    stored_share: _ShareOfBatch = 0.125
    """Their share of each batch, and at least one sample. A task takes no more steps for them."""
    domain_stored_share: _ShareOfBatch = 0.5
    """The same in a task that brings no new class."""
    domain_lr_scale: PositiveFloat = 0.2
    """Multiplies the learning rate in such a task."""
    splice: bool = True
    """Join stored images in pairs at a random column."""
    jitter: NonNegativeFloat = 0.3
    """The strength of the stored images' colour jitter."""
    paste: Annotated[float, Field(ge=0, le=1)] = 1
    """The chance that a stored image receives the new classes' objects of a new one."""
    balance: Annotated[float, Field(ge=0, le=4)] = 0.5
    """A class weighs (1 + 0.1 / (0.001 + its share of pixels)) to this power."""
    new_weight: PositiveFloat = 3
    """Multiplies the weight of a task's new classes."""
    calibrate: bool = True
    """End each task as the strategy `calibrate` does."""

    def begin_task(self, task: TaskContext) -> None:
        task.use_teacher()
        share = self.stored_share if task.new_outputs else self.domain_stored_share
        task.replay(self.state["buffer"], share, extra_steps=False)
        if not task.new_outputs:
            task.scale_learning_rate(self.domain_lr_scale)
        self._old_outputs = task.old_outputs
        shares = self._shares(task)[task.model.classes]
        self._weights = ((1 + 0.1 / (0.001 + shares)) ** self.balance).float().to(task.device)
        self._weights[task.old_outputs :] *= self.new_weight

    def edit_batch(self, batch: Batch) -> Batch:
        if not batch.exemplars:
            return batch
        new = len(batch.images) - batch.exemplars
        images, labels = batch.images[new:], batch.labels[new:]
        noise = batch.noise[new:, :, None, None]
        color_noise, cut_noise, paste_noise, _ = noise.split([5, 1, 1, 1], 1)

        contrast, brightness, tint = (self.jitter * (2 * color_noise - 1)).split([1, 1, 3], 1)
        images = images * (1 + contrast) + brightness + tint / 2
        if self.splice:
            columns = torch.arange(images.shape[-1], device=images.device)
            left = columns < len(columns) * (0.25 + cut_noise / 2)
            images = torch.where(left, images, images.roll(1, 0))
            labels = torch.where(left[:, 0], labels, labels.roll(1, 0))

        # Otherwise the look of an old image would prove that it holds no new class.
        donors = torch.arange(batch.exemplars, device=images.device) % new
        pasted = self._is_new(batch.labels[donors]) & (paste_noise[:, 0] < self.paste)
        images = torch.where(pasted[:, None], batch.images[donors], images)
        labels = torch.where(pasted, batch.labels[donors], labels)
        return batch._replace(
            images=torch.cat([batch.images[:new], images]),
            labels=torch.cat([batch.labels[:new], labels]),
        )

    def losses(self, step: Step) -> dict[str, Tensor]:
        weights = self._weights[:, None, None]
        # Weighting the softmax as the targets are weighted leaves the logits themselves unbiased.
        log_probs = (step.logits + weights.log()).log_softmax(1)
        targets = self._targets(step).mul_(weights)
        return {"ce": -step.mean(log_probs, targets)}

    @torch.no_grad()
    def _targets(self, step: Step) -> Tensor:
        """Each pixel's distribution over the outputs, times `train.class_weights` if set."""
        old, labels = self._old_outputs, step.own_labels
        student, teacher = step.log_probs, step.teacher_log_probs
        if step.class_weights is not None:
            tilt = step.class_weights.log()[:, None, None]
            student, teacher = (
                (student - tilt).log_softmax(1),
                (teacher - tilt[:old]).log_softmax(1),
            )
        # A stored image's own labels would be learned by heart; the teacher's softmax is not.
        labelled = torch.where(step.replayed, self._is_new(labels), labels != VOID)[:, None]
        # Only a stored image's unlabelled pixel may be of a new class, so the student decides.
        new = student[:, old:].exp().mul_((step.replayed & (labels == VOID))[:, None].float())
        rest = (1 - new.sum(1, keepdim=True)) * ~labelled
        targets = torch.cat([teacher.exp().mul_(rest), new], 1)
        targets.scatter_add_(1, labels[:, None] * labelled, labelled.to(targets.dtype))
        return (
            targets if step.class_weights is None else targets * step.class_weights[:, None, None]
        )

    def end_task(self, task: TaskContext) -> None:
        buffer = self.state.get("buffer")
        self.state["buffer"] = update_buffer(buffer, task, self.size, self.selection)
        self.state["shares"] = self._shares(task)
        if self.calibrate:
            calibrate(task)

    def _is_new(self, labels: Tensor) -> Tensor:
        return (labels >= self._old_outputs) & (labels != VOID)

    def _shares(self, task: TaskContext) -> Tensor:
        """Each class's largest share of a task's pixels so far."""
        shares = torch.from_numpy(task.images.class_shares)
        earlier = self.state.get("shares", shares).cpu()
        # An appended dataset may have brought more classes.
        return torch.maximum(shares, F.pad(earlier, (0, len(shares) - len(earlier))))
