"""A mean teacher: the student follows the predictions of a running average of its own weights.

cisseg train --config class_inc/cil 'strategies=[cil, "examples.mean_teacher:MeanTeacher"]'
"""

from copy import deepcopy

from pydantic import Field, NonNegativeFloat

from cisseg.strategies import Strategy


class MeanTeacher(Strategy):
    """`weight` multiplies the loss; each step keeps the share `decay` of the average."""

    heads = "shared"

    weight: NonNegativeFloat = 1
    decay: float = Field(0.99, ge=0, le=1)

    def begin_task(self, task):
        # Under the same name, the average continues from the previous task's.
        self.average = task.add_module("average", deepcopy(task.model))
        task.freeze(self.average)

    def losses(self, step):
        logits, _ = self.average(step.images)
        difference = step.log_probs.exp() - logits.float().softmax(1)
        return {"consistency": self.weight * difference.square().sum(1).mean()}

    def after_update(self, model):
        student = model.state_dict()
        for name, average in self.average.state_dict().items():
            if average.is_floating_point():  # BatchNorm also has a counter.
                average.lerp_(student[name], 1 - self.decay)
