"""Files of tensors and plain data, which load without running any code."""

import io
import zipfile
from pathlib import Path
from typing import Any

import torch

from cisseg.errors import CissegError
from cisseg.files import atomic_write
from cisseg.results import FORMAT_VERSION, check_format


def save_tensors(path: Path, content: dict[str, Any]) -> None:
    # Through memory, because torch.save reports a full disk as an opaque RuntimeError.
    buffer = io.BytesIO()
    torch.save({"format": FORMAT_VERSION, **content}, buffer)
    with atomic_write(path) as file:
        file.write(buffer.getbuffer())


def load_tensors(path: Path) -> dict[str, Any]:
    try:
        # torch.load skips the archive's checksums, and would return flipped bits as weights.
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():
                raise zipfile.BadZipFile("wrong checksum")
        content = torch.load(path, map_location="cpu", weights_only=True)
    except FileNotFoundError:
        raise CissegError(f"{path} is missing.") from None
    except Exception as error:
        raise CissegError(
            f"{path} is damaged, or holds more than tensors and plain data. Restore it from a copy."
        ) from error
    return check_format(content, path)
