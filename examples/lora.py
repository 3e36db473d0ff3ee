"""LoRA: the encoder is frozen, and each of its layers learns a correction of low rank.

cisseg train --config class_inc/cil --config models/resnet18 \
    'strategies=[cil, "examples.lora:LoRA"]'
"""

from pydantic import PositiveInt
from torch import nn

from cisseg.strategies import Strategy


class LowRank(nn.Module):
    def __init__(self, layer, rank):
        super().__init__()
        if isinstance(layer, nn.Linear):
            self.down = nn.Linear(layer.in_features, rank, bias=False)
            self.up = nn.Linear(rank, layer.out_features, bias=False)
        else:
            window = (layer.kernel_size, layer.stride, layer.padding, layer.dilation)
            self.down = nn.Conv2d(layer.in_channels, rank, *window, bias=False)
            self.up = nn.Conv2d(rank, layer.out_channels, 1, bias=False)
        nn.init.zeros_(self.up.weight)  # Training starts from the encoder as it is.

    def forward(self, input, output):
        return output + self.up(self.down(input))


class LoRA(Strategy):
    rank: PositiveInt = 4

    def begin_task(self, task):
        task.freeze(task.model.encoder)
        if task.index == 0:  # Adapters stay in the network for the later tasks.
            for name, layer in list(task.model.encoder.named_modules()):
                if isinstance(layer, nn.Linear | nn.Conv2d):
                    adapter = LowRank(layer, self.rank)
                    task.add_module("lora_" + name.replace(".", "_"), adapter, after=layer)
