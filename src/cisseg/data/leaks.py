"""Keeps validation images out of training, whatever their names and formats."""

import logging
from collections.abc import Sequence

from cisseg.data.dataset import Frame
from cisseg.data.decode import sketch_of
from cisseg.data.index import describe_left_out, is_many
from cisseg.data.split import Split
from cisseg.errors import CissegError, some

log = logging.getLogger(__name__)

_ADVICE = "Validation images must not be trained on."


def refuse_shared_files(
    domain: str, train: Sequence[Frame], val: Sequence[Frame], val_split: str
) -> None:
    """Refuse splits that are largely the same files, without waiting for them to be decoded."""
    scored = {frame.image for frame in val} - {None}
    shared = [frame.id for frame in train if frame.image in scored]
    if is_many(len(shared), len(train)):
        raise CissegError(
            f"{domain}: these frames are in both train and {val_split}: {some(shared)}. {_ADVICE}"
        )


def leave_out_leaks(train: Split, scored: Sequence[Split]) -> None:
    """Take the frames whose image is also in one of `scored` out of `train`, if they are few."""
    sketches = {sketch_of(row.content) for row in train.rows}
    twins = {
        split.content(row): f"the same image as {frame.id} in {split.name}"
        for split in scored
        for row, frame in enumerate(split.rows)
        if sketch_of(frame.content) in sketches
    }
    suspects = {sketch_of(content) for content in twins}
    leaks = {
        frame.id: twin
        for row, frame in enumerate(train.rows)
        if sketch_of(frame.content) in suspects and (twin := twins.get(train.content(row)))
    }
    if is_many(len(leaks), len(train.rows)):
        raise CissegError(
            f"{train.name}: {len(leaks)} of {len(train.rows)} frames are validation images: "
            f"{describe_left_out(leaks, 5)}.\n{_ADVICE} Remove them from one of the splits."
        )
    if leaks:
        log.warning("%s: left out %s", train.name, describe_left_out(leaks, len(leaks)))
        train.leave_out(leaks)
