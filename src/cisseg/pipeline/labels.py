"""From a scenario's classes to the outputs of a step."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cisseg.classes import VOID
from cisseg.data import Images


@dataclass(frozen=True)
class LabelSpace:
    """Says which output each class has, and what stands for the classes that a task hides."""

    outputs: tuple[int, ...]
    """The class of each logit."""
    protocol_background: bool = False
    """Whether hidden classes are labelled as output 0, the background. Otherwise they are VOID."""
    method_background: bool = False
    """Whether a method added an output 0 of its own, to learn the VOID pixels."""
    softmax_per_task: bool = False
    """Whether a sample's softmax spans only the classes of the task that it comes from."""

    def table(self, images: Images, index: int) -> Tensor:
        """For one image: the class that its file holds → the label that its task shows."""
        to_output = np.full(256, VOID)
        for output, scenario_class in enumerate(self.outputs):
            if scenario_class >= 0:
                to_output[scenario_class] = output
        return torch.from_numpy(to_output[images.label_table(index)])

    def tables(self, images: Images) -> tuple[Tensor, Tensor | None, NDArray[np.int64]]:
        """The distinct tables, the outputs that compete under each, and each image's table.

        The competing outputs are None where all compete everywhere.
        """
        example_of = {entry.labelled: index for index, entry in enumerate(images.entries)}
        label_sets = sorted(example_of)
        tables = torch.stack([self.table(images, example_of[own]) for own in label_sets])
        table_of_image = np.array([label_sets.index(entry.labelled) for entry in images.entries])
        # A softmax over one class learns nothing, so such a task needs all the others.
        competing = torch.tensor(
            [[len(own) == 1 or output in own for output in self.outputs] for own in label_sets]
        )
        is_restricted = self.softmax_per_task and not competing.all()
        return tables, competing if is_restricted else None, table_of_image
