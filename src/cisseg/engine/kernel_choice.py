"""Races the three-tap kernel against its plain form, on this card and at a task's shapes."""

import copy
import importlib.util
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from cisseg.engine.step import TrainingStep
from cisseg.models import Segmenter
from cisseg.models.erfnet import Block
from cisseg.models.three_tap import ThreeTap, three_tap
from cisseg.runtime import distributed
from cisseg.runtime.capture import CapturedWork, on_stream
from cisseg.runtime.hardware import Hardware

Shape = tuple[int, ...]
Work = Callable[[], list[Tensor]]

_TOLERANCE = 0.1
"""Relative. A ReLU that bf16 rounds the other way moves a gradient by a few percent."""
_CALLS_IN_A_LAP, _LAPS = 10, 5
_STRIDE_OF_WIDTH = {16: 2, 64: 4, 128: 8}
"""By how much ERFNet has reduced an image where its blocks have that many channels."""


@dataclass
class KernelRace:
    """The outcome for the `blocks` whose input has one `shape`."""

    shape: Shape
    blocks: list[Block]
    plain_seconds: float | None = None
    kernel_seconds: float | None = None
    refusal: str | None = None

    @property
    def is_chosen(self) -> bool:
        return self.refusal is None

    def to_dict(self) -> dict[str, Any]:
        """As a run records it."""
        return {
            "shape": list(self.shape),
            "chosen": self.is_chosen,
            "refusal": self.refusal,
            "plain_seconds": self.plain_seconds,
            "kernel_seconds": self.kernel_seconds,
        }


def describe_race(record: dict[str, Any]) -> str:
    """One line for the log and for `cisseg check`."""
    choice = "is used" if record["chosen"] else f"is not used, as {record['refusal']}"
    line = f"at {'×'.join(map(str, record['shape']))}, the three-tap kernel {choice}"
    if record["kernel_seconds"] is None:
        return line
    kernel, plain = (1e6 * record[f"{form}_seconds"] for form in ("kernel", "plain"))
    return f"{line}: {kernel:.0f} µs against {plain:.0f} µs for the plain form"


@contextmanager
def kernel_in(blocks: Sequence[Block]) -> Iterator[None]:
    """Only for the while, so that references, evaluation and exports take the plain form."""
    for block in blocks:
        block.convolve = _kernel()
    try:
        yield
    finally:
        for block in blocks:
            block.convolve = three_tap


def race_kernel(training: TrainingStep) -> list[KernelRace]:
    """One race for each shape, or none where the kernel cannot help. It changes no state."""
    hardware = training.hardware
    if not _can_help(hardware):
        return []
    races = [KernelRace(shape, blocks) for shape, blocks in blocks_by_shape(training).items()]
    stream = torch.cuda.Stream()
    for race in races:
        try:
            with on_stream(stream):
                _run(race, hardware)
        except Exception as error:
            first_line = str(error).strip().partition("\n")[0][:200]
            race.refusal = f"its trial failed ({type(error).__name__}: {first_line})"
    return races


def _can_help(hardware: Hardware) -> bool:
    return (
        hardware.is_cuda
        and hardware.bf16  # In fp32 it could not use the tensor cores.
        and distributed.count() == 1  # Processes would have to agree on a choice.
        and not torch.are_deterministic_algorithms_enabled()  # It adds gradients in any order.
        and importlib.util.find_spec("triton") is not None
    )


def blocks_by_shape(training: TrainingStep) -> dict[Shape, list[Block]]:
    """The student's and the teacher's blocks that could take the kernel, by their input's shape."""
    program = training.program
    teacher = program.objective.teacher
    networks = [program.network, *([teacher.network] if teacher else [])]
    return _group_by_shape(networks, program.recipe.batch_size, program.recipe.crop)


def _group_by_shape(
    networks: Sequence[Segmenter], batch_size: int, crop: tuple[int, int]
) -> dict[Shape, list[Block]]:
    groups = defaultdict(list)
    for network in networks:
        for path, block in network.named_modules():
            if type(block) is Block and _is_plain(block) and not network.adapters.within(path):
                width = block.conv3x1_1.in_channels
                sides = [side // _STRIDE_OF_WIDTH[width] for side in network.padded(*crop)]
                groups[batch_size, width, *sides].append(block)
    return dict(groups)


def _is_plain(block: Block) -> bool:
    """The kernel reads the layers' weights and calls no layer, so none may have been replaced."""
    layers = block.conv3x1_1, block.conv1x3_1, block.conv3x1_2, block.conv1x3_2
    return all(
        type(layer) is nn.Conv2d
        and isinstance(layer.weight, nn.Parameter)  # Pruning computes it anew in each call.
        and layer.in_channels in _STRIDE_OF_WIDTH
        for layer in layers
    )


def _run(race: KernelRace, hardware: Hardware) -> None:
    """On half a block, forward and backward. The plain form is compiled, as it is in the step."""
    generator = torch.Generator(hardware.device).manual_seed(0)
    block = race.blocks[0]  # The student's: the teacher's has a bias more, and no backward pass.
    first, second = (copy.deepcopy(c).requires_grad_() for c in (block.conv3x1_2, block.conv1x3_2))
    x, d_y = (
        torch.empty(
            race.shape,
            dtype=torch.bfloat16,
            device=hardware.device,
            memory_format=torch.channels_last,
        ).normal_(generator=generator)
        for _ in range(2)
    )
    inputs = [x.requires_grad_(), *first.parameters(), *second.parameters()]

    def convolve(form: ThreeTap) -> Tensor:
        with hardware.autocast():
            return form(second, form(first, x), rectify=True)

    def results(forward: Callable[[], Tensor]) -> list[Tensor]:
        with hardware.convolutions(tuned=True):
            y = forward()
            return [y.detach(), *torch.autograd.grad(y, inputs, d_y)]

    torch.compiler.reset()
    plain = partial(results, torch.compile(partial(convolve, three_tap), dynamic=False))
    kernel = partial(results, partial(convolve, _kernel()))
    if not all(map(_is_close, kernel(), plain())):
        race.refusal = "its results differ"
        return
    race.plain_seconds, race.kernel_seconds = _seconds(plain), _seconds(kernel)
    if not race.kernel_seconds < race.plain_seconds:
        race.refusal = "it is no faster"


def _is_close(found: Tensor, expected: Tensor) -> bool:
    return bool((found.float() - expected).norm() <= _TOLERANCE * expected.float().norm())


def _seconds(work: Work) -> float:
    """In a CUDA graph, as in the step; otherwise Python's overhead would decide."""

    def lap() -> Tensor:
        for _ in range(_CALLS_IN_A_LAP):
            smallest = work()[-1]
        return smallest

    replay, laps = CapturedWork(lap, torch.cuda.current_stream()), []
    for _ in range(_LAPS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        replay()
        torch.cuda.synchronize()
        laps.append(time.perf_counter() - start)
    return min(laps) / _CALLS_IN_A_LAP


def _kernel() -> ThreeTap:
    from cisseg.models.three_tap_triton import fused_three_tap  # Not every platform has Triton.

    return fused_three_tap
