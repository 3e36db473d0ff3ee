"""The baselines that go beyond a plain step. Each function prepares one, and returns its call."""

import gc
import os
import random

import numpy as np
import torch
from PIL import Image
from torchvision.models.segmentation import deeplabv3_resnet50

from cisseg.check import plain
from cisseg.classes import LABEL_IDS
from cisseg.data import Cityscapes

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def normalized(image):
    pixels = (np.asarray(image, np.float32) / 255 - MEAN) / STD
    return pixels.transpose(2, 0, 1).copy()


class Files(torch.utils.data.Dataset):
    """Decodes two PNGs for every sample. With a crop, it also zooms, crops and flips."""

    def __init__(self, folder, split, first_class=0, crop=None):
        self.frames, self.crop = Cityscapes().frames(folder, split), crop
        self.table = np.full(256, plain.VOID, np.int64)
        self.table[list(LABEL_IDS.values())[first_class:]] = range(first_class, plain.CLASSES)

    def __len__(self):
        return len(self.frames)

    def __getitem__(self, index):
        frame = self.frames[index]
        image, mask = Image.open(frame.image).convert("RGB"), Image.open(frame.mask)
        if self.crop:
            zoom = random.uniform(1, 2)
            width, height = image.width / zoom, image.height / zoom
            x, y = random.uniform(0, image.width - width), random.uniform(0, image.height - height)
            box, size = (x, y, x + width, y + height), self.crop[::-1]
            image = image.resize(size, Image.Resampling.BILINEAR, box)
            mask = mask.resize(size, Image.Resampling.NEAREST, box)
            if random.random() < 0.5:
                image, mask = (p.transpose(Image.Transpose.FLIP_LEFT_RIGHT) for p in (image, mask))
        return normalized(image), self.table[np.asarray(mask)]


def plain_training(folder, recipe, device):
    """The plain step, fed by up to 14 workers, with two cores left for training."""
    torch.backends.cudnn.benchmark = True  # As for our step.
    files, method = Files(folder, "train", plain.OLD_CLASSES, recipe.crop), plain.CIL(device)
    loader = torch.utils.data.DataLoader(
        files,
        recipe.batch_size,
        # Far beyond the timed steps, so that the workers are still decoding in the last one.
        sampler=[index % len(files) for index in range(1000 * recipe.batch_size)],
        num_workers=min(14, max(1, len(os.sched_getaffinity(0)) - 2)),
        pin_memory=device.type == "cuda",
    )
    batches = iter(loader)
    return lambda: method.step(*(tensor.to(device) for tensor in next(batches)))


def compiled_step(recipe, hardware):
    """The plain step under torch.compile, autocast and channels-last, without data."""
    torch.backends.cudnn.benchmark = True
    method = plain.CIL(hardware.device, capturable=True)
    for network in (method.student, method.teacher):
        network.to(memory_format=torch.channels_last)
    images, labels = plain.random_batch(recipe.batch_size, recipe.crop, hardware.device)
    images = images.contiguous(memory_format=torch.channels_last)
    method.loss = torch.compile(hardware.autocast()(method.loss))
    return lambda: method.step(images, labels)


def best_stock_step(recipe, hardware):
    """The compiled step in a CUDA graph."""
    step, stream, graph = (
        compiled_step(recipe, hardware),
        torch.cuda.Stream(),
        torch.cuda.CUDAGraph(),
    )
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    gc.collect()  # During the capture, it could unload kernels that were compiled earlier.
    with torch.cuda.graph(graph, stream=stream):
        step()
    # A graph holds only the addresses of its tensors.
    return lambda keep=step: graph.replay()


def plain_evaluation(folder, device):
    """All validation images, which are decoded already, into a matrix that NumPy counts."""
    network, classes = plain.ERFNet(plain.CLASSES).to(device).eval(), plain.CLASSES
    files = Files(folder, "val")
    decoded = [files[index] for index in range(len(files))]

    @torch.no_grad()
    def evaluate():
        confusion = np.zeros(classes * classes, np.int64)
        for image, truth in decoded:
            predicted = network(torch.from_numpy(image)[None].to(device))[0].argmax(0).cpu().numpy()
            known = truth != plain.VOID
            cells = classes * truth[known] + predicted[known]
            confusion += np.bincount(cells, minlength=len(confusion))
        return confusion

    return evaluate


def plain_prediction(path, out, device):
    """From an image's file to its mask's."""
    network = plain.ERFNet(plain.CLASSES).to(device).eval()

    @torch.no_grad()
    def predict():
        image = torch.from_numpy(normalized(Image.open(path).convert("RGB")))
        mask = network(image[None].to(device))[0].argmax(0)
        Image.fromarray(mask.byte().cpu().numpy()).save(out)

    return predict


class TorchvisionDeepLab(torch.nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.network = deeplabv3_resnet50(weights_backbone=None, num_classes=classes)

    def forward(self, images):
        return self.network(images)["out"]
