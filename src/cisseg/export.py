"""A stored network as one file that runs without cisseg."""

import importlib.util
import io
import json
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from cisseg.errors import CissegError
from cisseg.files import atomic_write
from cisseg.models.scale import TrainedScale, larger, nearest_whole, resize_images
from cisseg.predict import TrainedModel, load_model
from cisseg.results import Results

UNLEARNED = -1e30
"""The logit of a class that has no output yet. Unlike −∞, it gives no NaN in later arithmetic."""


def export_model(run: str | Path | Results, out: str | Path, after: str | int = -1) -> list[str]:
    """Writes a run's network for ONNX Runtime or for `torch.export.load`; returns its classes.

    The file maps RGB images (float32, batch × 3 × height × width, 0–255) to logits of the same
    size, one channel for each class. Their argmax is `cisseg predict`'s mask.

    Args:
        run: A run, or its folder.
        out: A file that ends in `.onnx` or `.pt2`.
        after: The task after which to take the weights. Default: the last that finished.
    """
    out = Path(out)
    if out.suffix not in (".onnx", ".pt2"):
        raise CissegError(f"Cannot export to {out}: its name must end in .onnx or .pt2.")
    if out.is_dir():
        raise CissegError(f"Cannot export to {out}: it is a folder.")
    if out.suffix == ".onnx" and importlib.util.find_spec("onnxscript") is None:
        raise CissegError("Exporting to ONNX needs an extra: pip install 'cisseg[onnx]'")
    model = load_model(run, after, "cpu")
    classes = list(model.classes)
    serialize = _as_onnx if out.suffix == ".onnx" else _as_pt2
    try:
        content = serialize(_traced(_Exported(model).eval()), json.dumps(classes))
    except Exception as error:  # Tracers fail in many ways, with pages of advice.
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        reason = str(cause).strip().partition("\n")[0][:300]
        raise CissegError(
            f"This network cannot be exported to {out.suffix} for images of any size: {reason}"
        ) from error
    with atomic_write(out) as file:
        file.write(content)
    return classes


class _Exported(nn.Module):
    """What `TrainedModel` does to an image, in tensors, and without the argmax."""

    def __init__(self, model: TrainedModel) -> None:
        super().__init__()
        self.network = model.network.frozen_copy().to(memory_format=torch.contiguous_format)
        self.network.scale = _UnknownScale(self.network.scale)  # type: ignore[assignment]
        self.height = model.height
        outputs = self.network.classes
        # A class without an output takes the channel that `forward` appends.
        order = [
            outputs.index(index) if index in outputs else len(outputs)
            for index in range(len(model.classes))
        ]
        self.order: Tensor
        self.register_buffer("order", torch.tensor(order))

    def forward(self, images: Tensor) -> Tensor:
        pixels = images if self.height is None else _at_height(images, self.height)
        logits = self.network.segment(pixels.permute(0, 2, 3, 1))
        logits = F.pad(logits, (0, 0, 0, 0, 0, 1), value=UNLEARNED).index_select(1, self.order)
        if self.height is not None:
            for axis in (2, 3):
                logits = logits.index_select(axis, _nearest(logits.shape[axis], images.shape[axis]))
        return logits


class _UnknownScale(NamedTuple):
    """Gives the sizes of `scale`, but hides from the tracer how they were computed.

    It would carry their formulas through every layer, which takes minutes. And a network that
    branches on a hidden size fails, where it would have been traced for some sizes only.
    """

    scale: TrainedScale | None

    def size_for(self, height: int, width: int) -> tuple[Any, ...]:
        size = self.scale.size_for(height, width) if self.scale else (height, width)
        hidden = tuple(torch.full((1,), side, dtype=torch.int64).sum().item() for side in size)
        # torch 2.11 traces a convolution only if it can tell that its maps have several pixels.
        least = [side * self.scale.zoom[0] for side in self.scale.crop] if self.scale else [2, 2]
        for side, bound in zip(hidden, least, strict=True):
            torch.sym_constrain_range(side, min=int(bound))
        return hidden


def _at_height(images: Tensor, height: int) -> Tensor:
    """As Pillow resizes: across and then down, with whole numbers after each pass."""
    rows, columns = images.shape[-2:]
    width = larger(nearest_whole(columns * height, rows), 1)
    for size in ((rows, width), (height, width)):
        images = (resize_images(images, size) + 0.5).floor()
    return images


def _nearest(source: int, target: int) -> Tensor:
    """Where Pillow finds each of `target` pixels among `source`.

    It adds up a step in double precision, and its rounding settles whole rows of ties.
    """
    step = torch.full((target,), source, dtype=torch.float64) / target
    return torch.cat([step[:1] / 2, step[1:]]).cumsum(0).long()


def _traced(module: _Exported) -> ExportedProgram:
    example = torch.zeros(2, 3, 301, 403)
    free = {0: Dim.DYNAMIC, 2: Dim.DYNAMIC, 3: Dim.DYNAMIC}
    program = torch.export.export(module, (example,), dynamic_shapes=(free,))
    # With these, the program would refuse inputs whose memory is laid out unlike the example's.
    program.example_inputs = None
    other = torch.arange(3 * 128 * 192).view(1, 3, 128, 192) % 251.0
    torch.testing.assert_close(program.module()(other), module(other), rtol=1e-3, atol=1e-3)
    return program


def _as_pt2(program: ExportedProgram, classes: str) -> bytes:
    content = io.BytesIO()
    torch.export.save(program, content, extra_files={"classes": classes})
    return content.getvalue()


def _as_onnx(program: ExportedProgram, classes: str) -> bytes:
    converted = torch.onnx.export(
        program,
        input_names=["images"],
        output_names=["logits"],
        dynamic_shapes=({0: "batch", 2: "height", 3: "width"},),
        dynamo=True,
        verbose=False,
    )
    assert converted is not None
    converted.model.metadata_props["classes"] = classes
    return converted.model_proto.SerializeToString()
