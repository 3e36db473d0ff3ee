"""The work that is timed, ours and the baselines', on generated 2048×1024 PNGs."""

from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property

import numpy as np
import plain_pytorch as plain
import torch
from PIL import Image

from cisseg import load_config
from cisseg.classes import LABEL_IDS
from cisseg.data import Cityscapes
from cisseg.data.index import in_parallel
from cisseg.demo.streets import write_dataset
from cisseg.engine.step import Stepper
from cisseg.engine.task_setup import TaskSetup
from cisseg.evaluation.predictor import Predictor, score
from cisseg.models import ERFNet, Segmenter
from cisseg.runtime.hardware import Hardware
from cisseg.strategies import CIL


def write_frames(folder, train, val, links=0):
    """Enlarged scenes with fresh grain, so that they compress about as photographs do."""
    root = folder / "cityscapes"
    write_dataset(root, {"train": train, "val": val})
    grain = np.random.default_rng(0).integers(-3, 4, (1024, 2048, 3), dtype=np.int16)

    def enlarge(path):
        if "gtFine" in path.name:
            Image.open(path).resize((2048, 1024), Image.Resampling.NEAREST).save(path)
            return
        pixels = np.asarray(Image.open(path).resize((2048, 1024), Image.Resampling.BILINEAR))
        Image.fromarray((pixels + grain).clip(0, 255).astype(np.uint8)).save(path, compress_level=1)

    list(in_parallel(enlarge, root.rglob("*.png")))
    for path in list(root.glob("*/train/*/*.png")):
        for copy in range(links):
            path.with_name(f"{copy}{path.name}").hardlink_to(path)


class Ours:
    def __init__(self, folder, device, recipe):
        self.folder, self.device, self.recipe = folder, device, recipe

    @cached_property
    def hardware(self):
        return Hardware.choose(self.device)

    @cached_property
    def scenario(self):
        return load_config("class_inc/cil").scenario.build(self.folder)

    def last_task(self, strategies, model=None, **changes):
        """S3, ready to train, with a shared head. The earlier tasks take no step."""
        network, recipe = Segmenter(model or ERFNet(), "shared"), replace(self.recipe, **changes)
        for index in range(3):
            setup = TaskSetup(network, self.scenario, index, strategies, recipe, self.hardware, 0)
            for strategy in strategies if index < 2 else ():
                strategy.end_task(setup.context())
        setup.train_mode()
        return setup

    @contextmanager
    def step(self, strategies, model=None, **changes):
        with closing(Stepper(self.last_task(strategies, model, **changes))) as stepper:
            yield stepper.run

    @contextmanager
    def evaluation(self):
        predictor = Predictor(self.last_task([CIL()]).model, self.hardware)
        yield lambda _: score(predictor, self.scenario, self.scenario.val)


def plain_training(folder, device, recipe):
    size, method = recipe.batch_size, plain.CIL(device)
    # Far beyond the timed steps, so that the workers are still decoding in the last one.
    batches = iter(plain.loader(_files(folder, "train", 7, recipe.crop), size, size * 1000, device))
    return lambda _: method.step(*(tensor.to(device) for tensor in next(batches)))


def plain_step(network, rows, crop, device):
    """Without loading data."""
    method = plain.CIL(device, network=network)
    images = torch.randn(rows, 3, *(-(-side // 8) * 8 for side in crop), device=device)
    labels = torch.where(images[:, 0] > 1, 18, 255)
    return lambda _: method.step(images, labels)


def plain_evaluation(folder, device):
    network, files = plain.ERFNet(19).to(device).eval(), _files(folder, "val", 19)
    decoded = list(plain.loader(files, 1, len(files), device))
    return lambda _: plain.evaluate(network, decoded, device)


def _files(folder, split, classes, crop=None):
    table = np.full(256, 255, np.int64)
    table[list(LABEL_IDS.values())[19 - classes :]] = range(19 - classes, 19)
    return plain.Files(Cityscapes().frames(folder, split), table, crop)
