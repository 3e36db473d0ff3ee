"""What `cisseg check` tries. Each part compares the device's answer with one found otherwise."""

import signal
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from cisseg.check.scenes import two_tasks, write_scenes
from cisseg.check.timing import Pace, Stopwatch, plain_step, time_second_task
from cisseg.classes import CITYSCAPES_CLASSES, LABEL_IDS
from cisseg.data import Cityscapes
from cisseg.engine import Callback, Recipe, Trainer
from cisseg.engine.kernel_choice import describe_race
from cisseg.errors import Interrupted
from cisseg.models import Model
from cisseg.runtime.allocator import keep_freed_memory
from cisseg.runtime.hardware import Hardware
from cisseg.strategies import CIL

# Relative errors. Rounding a convolution's inputs gives 3e-4 in TF32 and 3e-3 in bf16.
_CONVOLUTION_ERROR = {"fp32": 1e-4, "bf16": 2e-2}
_LOSS_ERROR = 0.01
_WEIGHT_ERROR = 0.005
_PIXELS_THAT_MAY_DIFFER = {False: 0.005, True: 0.05}  # By whether the network runs in bf16.

_BRIEF = Recipe(epochs=6, batch_size=4, crop=(16, 32), lr=0.02, reuse_first_task=False)


@dataclass(frozen=True)
class Finding:
    """A part's result: its verdict, what it saw, and the seconds of a step if it timed one."""

    verdict: Literal["ok", "FAILED", "skipped"]
    detail: str
    seconds: float | None = None


@dataclass(frozen=True)
class Setting:
    """What a part works with: the device, an empty folder, and whether to time small crops."""

    hardware: Hardware
    folder: Path
    small: bool

    @property
    def timed_recipe(self) -> Recipe:
        """The paper's on a GPU, where its tasks are long enough to be compiled."""
        if self.small:
            return Recipe(batch_size=2, crop=(32, 64), compile=self.hardware.is_cuda)
        if self.hardware.is_cuda:
            return Recipe(compile=True)
        return Recipe(batch_size=2, crop=(256, 512))

    def stopwatch(self) -> Stopwatch:
        """For a step of `timed_recipe`."""
        is_long = self.hardware.is_cuda and not self.small
        return Stopwatch(Pace(10, 1, 5) if is_long else Pace(1, 1, 5), self.hardware.device)


def precision(setting: Setting) -> Finding:
    """A convolution and its gradients, in each precision that the device has, against float64."""
    hardware, generator = setting.hardware, torch.Generator().manual_seed(0)
    shapes = [(2, 64, 16, 32), (64, 64, 3, 1), (2, 64, 16, 32)]
    tensors = [torch.randn(shape, generator=generator) for shape in shapes]
    exact = _convolve(*(tensor.double() for tensor in tensors))
    errors = {}
    for name in ("fp32", "bf16") if hardware.bf16 else ("fp32",):
        chosen = replace(hardware, bf16=name == "bf16")
        with chosen.autocast(), chosen.convolutions(tuned=True):
            found = _convolve(*(tensor.to(hardware.device) for tensor in tensors))
        errors[name] = _largest_error(found, exact)
    told = " and ".join(f"{error:.0e} in {name}" for name, error in errors.items())
    is_right = all(error <= _CONVOLUTION_ERROR[name] for name, error in errors.items())
    return _judged(is_right, f"a convolution and its gradients are off by {told}")


def capture(setting: Setting) -> Finding:
    """A small run's losses with its steps in a CUDA graph, against the same run on the CPU."""
    if not setting.hardware.is_cuda:
        return Finding("skipped", "CUDA graphs need a GPU")
    _write_small_scenes(setting)
    on_gpu, on_cpu = _Losses(), _Losses()
    stages = _small_run(setting, [on_gpu], precision="fp32").fit().stages
    for stage in stages:
        if stage["execution"] != "captured":
            return Finding("FAILED", _way(stage["execution"], stage["fallbacks"]))
    cpu = replace(setting, hardware=Hardware.choose("cpu"))
    _small_run(cpu, [on_cpu], precision="fp32").fit()
    error = _largest_error(torch.tensor(on_gpu.values), torch.tensor(on_cpu.values))
    steps = sum(stage["steps"] for stage in stages)
    detail = f"over {steps} captured steps, the losses differ from the CPU's by {error:.0e}"
    return _judged(error <= _LOSS_ERROR, detail)


def resuming(setting: Setting) -> Finding:
    """A small run that is stopped by a signal and resumed, against one that is left alone."""
    _write_small_scenes(setting)
    whole = _small_run(setting, precision="fp32")
    whole.fit()
    out = setting.folder / "run"
    try:
        _small_run(setting, [_Interrupter()], out, precision="fp32").fit()
    except Interrupted:
        pass
    else:
        return Finding("FAILED", "SIGTERM did not stop the run")
    counter = _Losses()
    resumed = _small_run(setting, [counter], out, precision="fp32")
    steps = resumed.fit().stages[1]["steps"]
    if counter.steps != steps - _Interrupter.step:
        return Finding("FAILED", f"it took {counter.steps} steps, not {steps - _Interrupter.step}")
    found, expected = (
        torch.cat([weight.detach().flatten() for weight in trainer.network.parameters()])
        for trainer in (resumed, whole)
    )
    error = _largest_error([found], [expected])
    # A GPU's kernels may sum in another order each time. A CPU's do not.
    allowed = _WEIGHT_ERROR if setting.hardware.is_cuda else 0
    detail = f"weights that differ by {error:.0e}" if error else "the same weights"
    return _judged(error <= allowed, f"a run that was stopped in mid-task ends with {detail}")


def evaluation(setting: Setting) -> Finding:
    """A small run's confusion matrix, against one that NumPy counts from masks made in float64."""
    _write_small_scenes(setting)
    trainer = _small_run(setting)
    (scores,) = trainer.fit().stages[1]["val"].values()
    found, expected = np.array(scores["all"]), np.zeros((19, 19), np.int64)
    network = trainer.network.cpu().double().eval()
    mean, deviation = map(np.array, trainer.model.normalization())
    for frame in Cityscapes().frames(setting.folder, "val"):
        assert frame.image and frame.mask
        image = (np.asarray(Image.open(frame.image)) / 255 - mean) / deviation
        with torch.no_grad():
            logits = network(torch.from_numpy(image).permute(2, 0, 1)[None])[0]
        predicted = np.array(network.classes)[logits[0].argmax(0).numpy()]
        labels = np.asarray(Image.open(frame.mask))
        for index, name in enumerate(CITYSCAPES_CLASSES):
            expected[index] += np.bincount(predicted[labels == LABEL_IDS[name]], minlength=19)
    if not np.array_equal(found.sum(1), expected.sum(1)):
        return Finding("FAILED", "the pixels of each class are miscounted")
    if np.count_nonzero(expected.sum(0)) < 3:
        return Finding("FAILED", "the network has not learned to tell classes apart")
    share = np.abs(found - expected).sum() / 2 / expected.sum()
    detail = f"{share:.2%} of the confusion matrix differs from the CPU's in float64"
    return _judged(share <= _PIXELS_THAT_MAY_DIFFER[setting.hardware.bf16], detail)


def baseline(setting: Setting) -> Finding:
    """The time of the CIL step in plain PyTorch."""
    try:
        seconds = setting.stopwatch().time(
            plain_step(setting.timed_recipe, setting.hardware.device)
        )
    except torch.OutOfMemoryError:
        return Finding("skipped", "its step does not fit in this card's memory")
    return Finding("ok", f"{_step_time(setting, seconds)}, eager in fp32, without data", seconds)


def step(setting: Setting) -> Finding:
    """The time of our CIL step. On a GPU, it must pass the trainer's trials of the fast path."""
    keep_freed_memory()
    recipe, stopwatch = setting.timed_recipe, setting.stopwatch()
    write_scenes(setting.folder, 3 * recipe.batch_size, 1, height=2 * recipe.crop[0])
    scenario = two_tasks(setting.folder)
    task = time_second_task(stopwatch, scenario, [CIL()], recipe, setting.hardware.device)
    wanted = "compiled and captured" if setting.hardware.is_cuda else "eager"
    detail = f"{_step_time(setting, stopwatch.median)}; {_way(task.execution, task.fallbacks)}"
    if setting.hardware.is_cuda:
        peak = torch.cuda.max_memory_reserved() / 1e9
        detail += f"; {stopwatch.first_lap:.0f} s to warm up, and {peak:.1f} GB at most"
    detail = "\n".join([detail, *map(describe_race, task.kernels)])
    return replace(_judged(task.execution == wanted, detail), seconds=stopwatch.median)


class _SmallModel(Model):
    """Unlike ERFNet on small crops, it does not blow rounding up, so that runs can be compared."""

    abstract: ClassVar[bool] = True  # Not for configs.

    def encoder(self) -> nn.Module:
        # Adam would turn the rounding in a bias before BatchNorm into steps.
        return nn.Sequential(
            nn.Conv2d(3, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.Tanh()
        )

    def decoder(self, classes: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(16, classes, 1))


class _Losses(Callback):
    abstract: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self.values: list[float] = []
        self.steps = 0

    def end_step(self, task: int, step: int) -> None:
        self.steps += 1

    def log_metrics(self, metrics: dict[str, float], step: int) -> None:
        self.values += [value for name, value in metrics.items() if name.startswith("loss/")]


class _Interrupter(Callback):
    abstract: ClassVar[bool] = True
    step: ClassVar[int] = 5

    def end_step(self, task: int, step: int) -> None:
        if (task, step) == (1, self.step):
            signal.raise_signal(signal.SIGTERM)


def _write_small_scenes(setting: Setting) -> None:
    write_scenes(setting.folder, train=12, val=4, height=32)


def _small_run(
    setting: Setting,
    callbacks: list[Callback] | None = None,
    out: Path | None = None,
    precision: Literal["auto", "fp32"] = "auto",
) -> Trainer:
    return Trainer(
        _SmallModel(),
        two_tasks(setting.folder),
        [CIL()],
        replace(_BRIEF, precision=precision),
        device=setting.hardware.device,
        out=out,
        callbacks=callbacks or [],
    )


def _convolve(images: Tensor, weight: Tensor, gradient: Tensor) -> list[Tensor]:
    images = images.contiguous(memory_format=torch.channels_last).requires_grad_()
    weight = weight.detach().requires_grad_()
    output = F.conv2d(images, weight, padding=(1, 0))
    return [output, *torch.autograd.grad(output, [images, weight], gradient.to(output.dtype))]


def _largest_error(found: list[Tensor] | Tensor, expected: list[Tensor] | Tensor) -> float:
    """Among pairs of tensors, relative to the expected one's norm. NaN passes no comparison."""
    errors = [
        (one.detach().cpu().double() - other.detach().cpu()).norm() / other.detach().cpu().norm()
        for one, other in zip(found, expected, strict=True)
    ]
    return float(torch.stack(errors).max())


def _judged(is_right: bool, detail: str) -> Finding:
    return Finding("ok" if is_right else "FAILED", detail)


def _way(execution: str, fallbacks: list[str]) -> str:
    return f"it ran {execution}" + (f", as {'; '.join(fallbacks)}" if fallbacks else "")


def _step_time(setting: Setting, seconds: float) -> str:
    recipe = setting.timed_recipe
    height, width = recipe.crop
    return f"{1000 * seconds:.1f} ms at batch {recipe.batch_size} of {height}×{width}"
