"""Runs the compile tests on the oldest torch that cisseg supports, in an environment of its own.

python scripts/oldest_torch.py [arguments of pytest]
python scripts/oldest_torch.py --requirement   # Only prints that torch, for pip

The environment takes 6 GB, and stays in ~/.cache/cisseg-dev for the next time.
"""

import os
import re
import subprocess
import sys
import venv
from pathlib import Path

from quickstart import remove_typing_backport

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
ENVIRONMENT = CACHE / "cisseg-dev" / "oldest-torch"
PYTHON = ENVIRONMENT / "bin" / "python"
NULL_GPU = ROOT.parent / "shared" / "nullgpu" / "run"


def oldest_torch():
    version = re.search(r'"torch>=([\d.]+)', (ROOT / "pyproject.toml").read_text())[1]
    return f"torch=={version}.*"


def install():
    """pip finds the torchvision that goes with this torch."""
    if not PYTHON.exists():
        venv.create(ENVIRONMENT, with_pip=True, symlinks=True)
    print(f"Installing {oldest_torch()} and this checkout into {ENVIRONMENT}", file=sys.stderr)
    requirements = [oldest_torch(), "--editable", ".[dev]"]
    subprocess.run([PYTHON, "-m", "pip", "install", "--quiet", *requirements], cwd=ROOT, check=True)
    remove_typing_backport(PYTHON)


def pytest(markers, *launcher, **variables):
    command = [*launcher, PYTHON, "-m", "pytest", "-m", markers, *sys.argv[1:]]
    return subprocess.call(command, cwd=ROOT, env=os.environ | variables)


def main():
    if sys.argv[1:] == ["--requirement"]:
        print(oldest_torch())
        return 0
    install()
    codes = [pytest("compiles")]
    if NULL_GPU.exists():
        codes.append(pytest("compiles and gpu and not inductor and not real_gpu", NULL_GPU))
        codes.append(pytest("inductor", NULL_GPU, NULLGPU_COMPUTE="0", NULLGPU_SM="80"))
    return int(any(codes))


if __name__ == "__main__":
    sys.exit(main())
