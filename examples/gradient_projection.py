"""Gradient projection: the encoder learns only in directions that earlier tasks hardly used.

Adam and weight decay would bend the projected steps again, so train without them:
cisseg train --config class_inc/cil train.optimizer=sgd train.lr=0.01 train.weight_decay=0 \
    'strategies=[cil, "examples.gradient_projection:GradientProjection"]'
"""

import torch

from cisseg.strategies import Strategy


class GradientProjection(Strategy):
    free: float = 0.05  # The share of the earlier gradients' energy that is left unprotected.

    def begin_task(self, task):
        self.bases = {}
        for name, moments in self.state.items():
            energy, axes = torch.linalg.eigh(moments.cpu())  # The weakest come first.
            self.bases[name] = axes[:, energy.cumsum(0) > self.free * energy.sum()].to(task.device)

    def before_update(self, model):
        for name, weight in model.encoder.named_parameters():
            if name in self.bases and weight.grad is not None:
                basis = self.bases[name]
                weight.grad -= (weight.grad.flatten(1) @ basis @ basis.T).view(weight.shape)

    def end_task(self, task):
        named = task.model.encoder.named_parameters()
        weights = {name: w for name, w in named if w.requires_grad and w.ndim in (2, 4)}
        sums = {name: w.new_zeros(w[0].numel(), w[0].numel()) for name, w in weights.items()}
        for step in task.each_image(task.images):
            loss = step.cross_entropy(step.log_probs, step.labels)
            gradients = torch.autograd.grad(loss, list(weights.values()))
            for name, gradient in zip(weights, gradients, strict=True):
                # Its rows mix the layer's inputs, so they lie in the subspace that GPM protects.
                sums[name] += gradient.flatten(1).T @ gradient.flatten(1)
        for name, total in sums.items():
            self.state[name] = self.state.get(name, 0) + task.sum_over_processes(total)
