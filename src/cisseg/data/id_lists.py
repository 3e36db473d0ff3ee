"""Lists of frame ids, as datasets and papers publish them."""

import json
from pathlib import Path

from cisseg.errors import CissegError


def read_ids(path: Path) -> list[str]:
    """One id a line, or JSON: a list of ids or of objects with an `id`."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        entries = json.loads(text) if path.suffix.lower() == ".json" else text.splitlines()
        ids = [(entry["id"] if isinstance(entry, dict) else entry).strip() for entry in entries]
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise CissegError(f"Cannot read {path} as a list of image ids: {error}") from error
    # The paper's own lists keep the suffix of Cityscapes' file names.
    return list(dict.fromkeys(id.removesuffix("_leftImg8bit") for id in ids if id))
