"""Times what users wait for besides the paper's step, on generated PNGs. See docs/speed.md."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import plain_pytorch as plain
import torch
from PIL import Image
from timing import Clock
from torchvision.models.segmentation import deeplabv3_resnet50
from workloads import Ours, plain_step, write_frames

import cisseg
from cisseg.classes import CITYSCAPES_CLASSES
from cisseg.data import Cityscapes
from cisseg.experiment import train as train_config
from cisseg.models import DeepLabV3, ERFNet
from cisseg.strategies import CIL

CISSEG = [sys.executable, "-m", "cisseg"]
SHORT = ["model.pretrained=none", "train.epochs=1", "train.reuse_first_task=false"]
SMALL = [*SHORT, "scenario.height=64", "train.crop=[64,128]"]
ADDED_SINGLY = [
    "road",
    "sidewalk",
    "building",
    "vegetation",
    "terrain",
    "sky",
    "car",
    "person",
    "pole",
    "traffic sign",
]


def seconds(call, *arguments, **options):
    start = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - start


def command(*words):
    return seconds(subprocess.run, [*CISSEG, *map(str, words)], check=True, capture_output=True)


def row(work, ours, baseline=None, against=""):
    compared = f"{baseline:.2f} | {against} | {baseline / ours:.2f}×" if baseline else " | |"
    print(f"| {work} | {ours:.2f} | {compared} |", flush=True)


def linked_copy(source, target, frames):
    """A dataset of that many training frames, as links to the few that exist."""
    for split, count in (("train", frames), ("val", 2)):
        originals = Cityscapes().frames(source, split)
        for number in range(count):
            for path in originals[number % len(originals)][1:]:
                link = target / path.relative_to(source).with_name(f"{number}{path.name}")
                link.parent.mkdir(parents=True, exist_ok=True)
                link.hardlink_to(path)
    return target


def indexing(data, frames):
    sample = Cityscapes().frames(data, "train")[:200]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        paths = [path for frame in sample for path in frame[1:]]
        decoding = seconds(lambda: list(pool.map(lambda path: Image.open(path).load(), paths)))
    split = ["split", "--config", "class_inc/cil", "--data", data]
    against = f"Pillow decoding them on all cores, scaled from {len(sample)}"
    row(f"`split` of {frames:,} frames", command(*split), decoding * frames / len(sample), against)
    row("The same again", command(*split))
    build = cisseg.load_config("class_inc/cil").scenario.build
    row("The same from Python", seconds(build, data, cache=False))


def until_the_first_step(data, out):
    words = ["train", "--config", "class_inc/cil", "--data", data, "--out", out, *SHORT]
    start = time.perf_counter()
    with subprocess.Popen([*CISSEG, *words], stderr=subprocess.PIPE) as process:
        # The progress bar appears just before the step, and ends in no line break.
        next(text for text in iter(process.stderr.read1, b"") if b"step/s" in text)
        process.kill()
    return time.perf_counter() - start


def starts(data, out):
    code = "import torch; torch.optim.Adam([torch.zeros(1)])"
    importing = seconds(subprocess.run, [sys.executable, "-c", code], check=True)
    row("First start of `train`, on 200 frames", until_the_first_step(data, out / "first"))
    again = until_the_first_step(data, out / "second")
    row("Second start", again, importing, "Importing torch and making an optimizer")


def small_runs(data, out):
    train = ["train", "--config", "class_inc/cil", "--data", data, *SMALL]
    command(*train, "--out", out / "decoded")
    alone = command(*train, "--out", out / "alone")
    sweep = ["sweep", "--config", "sweeps/table2", "--data", data, "--out", out / "sweep", *SMALL]
    whole = command(*sweep, "methods=[class_inc/cil]", "seeds=[0,1,2,3]")
    row("`sweep` of 4 runs at height 64", whole, 4 * alone, "4 times one `train`")
    row("`report` on them", command("report", out / "sweep", "--out", out / "page.html"))
    first = [name for name in CITYSCAPES_CLASSES if name not in ADDED_SINGLY]
    tasks = [{"classes": names} for names in (first, *([name] for name in ADDED_SINGLY))]
    config = cisseg.load_config("class_inc/cil", overrides=[*SMALL, f"scenario.tasks={tasks}"])
    start = time.perf_counter()
    results = train_config(config, data, out / "tasks")
    training = sum(stage["seconds"] for stage in results.stages)
    work = f"{len(results.stages)} tasks of one epoch, from Python"
    row(work, time.perf_counter() - start, training, "Its time in training")


def predicting(data, out, device):
    config = cisseg.load_config(
        "domain_inc/base",
        overrides=[*SHORT, "scenario.datasets=[cityscapes]", "train.crop=[64,128]"],
    )
    train_config(config, data, out / "full")
    frames, network = Cityscapes().frames(data, "train")[:12], plain.ERFNet(19).to(device).eval()
    files = plain.Files(frames, torch.arange(256).numpy())

    @torch.no_grad()
    def textbook(index):
        mask = network(torch.from_numpy(files[index][0])[None].to(device))[0].argmax(0)
        Image.fromarray(mask.byte().cpu().numpy()).save(out / "mask.png")

    textbook(0)
    each = seconds(lambda: [textbook(index) for index in range(3)]) / 3
    images, model = [frame.image for frame in frames], cisseg.load_model(out / "full")
    masks = command(
        "predict", out / "full", *images, "--out", out / "masks", "--format", "trainids"
    )
    row("`predict` on 12 images, with its start", masks, 12 * each, "Plain, without its start")
    model(images[0])
    row("One image from Python", seconds(model, images[1]), each, "Plain")


class TorchvisionDeepLab(torch.nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.network = deeplabv3_resnet50(weights_backbone=None, num_classes=classes)

    def forward(self, images):
        return self.network(images)["out"]


def other_steps(clock, ours):
    for work, model, network, rows, crop in (
        ("DeepLabV3 on 128×256", DeepLabV3(), TorchvisionDeepLab, 2, (128, 256)),
        ("Batch 16 of 128×256", ERFNet(), plain.ERFNet, 16, (128, 256)),
        ("Batch 3 of 301×555", ERFNet(), plain.ERFNet, 3, (301, 555)),
    ):
        works = {
            "ours": ours.step([CIL()], model, batch_size=rows, crop=crop),
            "plain": clock.baseline(plain_step, network, rows, crop, ours.device),
        }
        times = clock.compare(works, *((20, 100) if clock.on_gpu else (3, 7)))
        against = "Plain, without its data"
        row(f"A step: {work}", times["ours"] / 1000, times["plain"] / 1000, against)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=10_000, help="how many to index")
    frames = parser.parse_args().frames
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["CISSEG_CACHE"] = str(folder / "cache")
        clock = Clock(device)
        write_frames(folder, train=24, val=6)
        print("| Work | Ours, s | Baseline, s | Baseline | Speed-up |")
        print("| --- | --: | --: | --- | --: |")
        indexing(linked_copy(folder, folder / "many", frames), frames)
        some = linked_copy(folder, folder / "some", 200)
        starts(some, folder / "runs")
        small_runs(some, folder / "runs")
        predicting(folder, folder / "runs", device)
        # Enough epochs that the schedule outlasts the timing.
        recipe = cisseg.Recipe(epochs=1000, compile=clock.on_gpu)
        other_steps(clock, Ours(folder, device, recipe))


if __name__ == "__main__":
    main()
