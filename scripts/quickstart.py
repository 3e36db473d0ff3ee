"""Sets up .venv with nothing but Python, then runs the demo or the tests.

python scripts/quickstart.py demo [arguments of `cisseg demo`]
python scripts/quickstart.py test [arguments of pytest]
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PYTHON = ROOT / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
JOBS = {"demo": (".", ["cisseg", "demo"]), "test": (".[dev]", ["pytest", "-n", "2"])}


def remove_typing_backport(python):
    """The tests' cityscapesscripts brings it, and it breaks the workers of torch.compile."""
    subprocess.run([python, "-m", "pip", "uninstall", "--yes", "typing"], capture_output=True)


def main():
    if len(sys.argv) < 2 or sys.argv[1] not in JOBS:
        return __doc__
    if sys.version_info < (3, 11):  # noqa: UP036
        return "cisseg needs Python 3.11 or later."
    requirement, command = JOBS[sys.argv[1]]
    if not PYTHON.exists():
        venv.create(ROOT / ".venv", with_pip=True, symlinks=os.name != "nt")
    print("Installing into .venv; the first time, PyTorch is a large download.", file=sys.stderr)
    install = [PYTHON, "-m", "pip", "install", "--quiet", "--editable", requirement]
    if failure := subprocess.call(install, cwd=ROOT):
        return failure
    remove_typing_backport(PYTHON)
    return subprocess.call([PYTHON, "-m", *command, *sys.argv[2:]], cwd=ROOT)


if __name__ == "__main__":
    sys.exit(main())
