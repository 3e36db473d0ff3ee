"""Installs cisseg outside the checkout, from a wheel and from a git URL, and uses it there."""

import argparse
import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SMALL = ["scenario.height=16", "train.crop=[16,32]", "train.batch_size=32"]
SHORT = ["model.pretrained=none", "train.epochs=1", *SMALL]


def install(folder, requirement, fresh):
    venv.create(folder / "env", with_pip=True)
    python = folder / "env/bin/python"
    subprocess.run(
        [python, "-m", "pip", "install", "-q", requirement, *["--no-deps"] * (not fresh)],
        check=True,
    )
    if not fresh:  # Borrow the dependencies, which are gigabytes, but not the checkout.
        (packages,) = folder.glob("env/lib/*/site-packages")
        (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    where = subprocess.check_output(
        [python, "-c", "import cisseg; print(cisseg.__file__)"], cwd=folder, text=True
    )
    assert Path(where.strip()).is_relative_to(folder), where


def use(folder, whole_demo):
    def cisseg(*arguments):
        environment = os.environ | {"CISSEG_CACHE": str(folder / "cache"), "TQDM_MININTERVAL": "30"}
        done = subprocess.run(
            [folder / "env/bin/cisseg", *arguments],
            cwd=folder,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    print(cisseg("demo", *([] if whole_demo else SHORT)))
    print(cisseg("train", "--config", "class_inc/cil", "--data", "runs/demo/data", *SHORT))
    if whole_demo:
        print(cisseg("check", "--small"))
    rows = json.loads(cisseg("eval", "runs/demo", "--format", "json"))
    final = {row["method"]: row["miou"] for row in rows if row["on"] == "all"}
    assert not whole_demo or final["CIL"] >= final["FT"] + 25, final


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fresh", action="store_true", help="install the dependencies anew too")
    fresh = parser.parse_args().fresh
    with tempfile.TemporaryDirectory() as scratch:
        scratch = Path(scratch).resolve()
        subprocess.run(
            [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", scratch, ROOT],
            check=True,
        )
        (wheel,) = scratch.glob("*.whl")
        for name, requirement in (("wheel", wheel), ("git", f"git+{ROOT.as_uri()}")):
            install(scratch / name, requirement, fresh)
            use(scratch / name, whole_demo=name == "wheel")


if __name__ == "__main__":
    main()
