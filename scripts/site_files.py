"""MkDocs hooks that bring the README, the other top-level pages and the examples into the site."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parent.parent


def on_files(files, config):
    """Add them as if they lay in docs/."""
    pages = [ROOT / name for name in ("README.md", "CONTRIBUTING.md", "CHANGELOG.md")]
    for path in [*pages, *ROOT.glob("examples/*.*")]:
        files.append(File.generated(config, path.relative_to(ROOT).as_posix(), abs_src_path=path))
    return files


def on_page_markdown(markdown, **_):
    """Links are written for the repository, where those files lie one folder above the rest."""
    return re.sub(r"\]\((\.\.|docs)/", "](", markdown)
