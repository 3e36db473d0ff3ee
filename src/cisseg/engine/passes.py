"""The passes over a task's whole images that strategies may ask for."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from cisseg.classes import VOID
from cisseg.data import Images
from cisseg.engine.objective import Objective
from cisseg.evaluation.predictor import Predictor, inference_copy
from cisseg.losses import masked_mean
from cisseg.models.scale import resize_labels
from cisseg.models.segmenter import feature_maps
from cisseg.pipeline.upload import batches_by_size, whole_images
from cisseg.progress import progress
from cisseg.runtime import distributed
from cisseg.strategies import Features, Step


@dataclass
class Passes:
    """Each sees images at the scale of training, and yields only this process's share."""

    task_name: str
    make_objective: Callable[[], Objective]
    """Called for each pass, since a strategy may have asked for a teacher meanwhile."""

    def each_image(self, images: Images) -> Iterator[Step]:
        objective = self.make_objective().eval()
        objective.mean = masked_mean
        replayed = torch.zeros(1, 1, 1, dtype=torch.bool, device=objective.hardware.device)
        # Around the caller's work as well, which may be a backward pass.
        with objective.hardware.convolutions():
            for inputs, labels in self._labelled(objective, images, _singly(images)):
                yield objective.step(inputs, labels, replayed)

    def logits_of(self, images: Images) -> Iterator[Tensor]:
        objective = self.make_objective()
        predictor = Predictor(objective.network, objective.hardware)
        for _, pixels in self._own_share(objective, images, _singly(images)):
            yield predictor.logits(pixels)

    def features_of(self, images: Images) -> Iterator[Features]:
        objective = self.make_objective()
        hardware = objective.hardware
        network = inference_copy(objective.network, hardware)
        batches = batches_by_size(images, hardware.device, network.size_for)
        for inputs, labels in self._labelled(objective, images, batches):
            with torch.no_grad(), hardware.autocast(), hardware.convolutions():
                maps = feature_maps(network.encode(inputs))
            below, right = (-side % network.stride for side in labels.shape[-2:])
            yield Features(maps, F.pad(labels, (0, right, 0, below), value=VOID))

    def _labelled(
        self, objective: Objective, images: Images, batches: list[list[int]]
    ) -> Iterator[tuple[Tensor, Tensor]]:
        for batch, pixels in self._own_share(objective, images, batches):
            inputs = objective.network.as_trained(pixels)
            tables = torch.stack([objective.labels.table(images, index) for index in batch])
            classes = resize_labels(pixels[..., 3], (inputs.shape[2], inputs.shape[3]))
            labels = tables.to(pixels.device).gather(1, classes.flatten(1).long())
            yield inputs, labels.view(classes.shape)

    def _own_share(
        self, objective: Objective, images: Images, batches: list[list[int]]
    ) -> Iterator[tuple[list[int], Tensor]]:
        own = distributed.own_share(batches)
        uploads = zip(own, whole_images(images, own, objective.hardware.device), strict=True)
        yield from progress(
            uploads,
            description=self.task_name,
            total=len(own),
            unit="batch",
            leave=False,
            hidden=distributed.rank() > 0,
        )


def _singly(images: Images) -> list[list[int]]:
    return [[index] for index in range(len(images))]
