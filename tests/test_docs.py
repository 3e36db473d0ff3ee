"""Runs the manual's commands and snippets, and the notebooks, on generated data and briefly."""

import dataclasses
import re
import shlex
import shutil
import sys

import nbformat
import pytest
from helpers import QUICK, ROOT, run_python
from nbclient import NotebookClient

from cisseg import Trainer
from cisseg.cli.arguments import parse

sys.path.append(str(ROOT / "scripts"))
import config_reference

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run_command(words, cli):
    if words[0] == "cisseg":
        if words[1] == "sweep":
            # Methods have tests of their own; here the first two show that the command works.
            from cisseg.sweep import load_sweep

            arguments = parse(words[1:])
            plan, _ = load_sweep(arguments.config, arguments.overrides)
            methods = [method.config[0] for method in plan.methods[:2]]
            words += [
                f"methods={methods}",
                "slurm=null",
                "workers=1",
                "seeds=[0]",
                "grid=null",
                "grid={}",
            ]
        brief = [*QUICK, "train.batch_size=24", "scenario.height=16"]
        cli(*words[1:], *(brief if words[1] in ("train", "sweep", "demo") else []))
    elif words[0] == "torchrun":
        run_python("-m", "torch.distributed.run", "--local-addr=127.0.0.1", *words[1:], *QUICK)
    else:
        # These set up or run the checks themselves, so a test cannot run them.
        assert words[0] in ("pip", "pytest", "source") or (ROOT / words[1]).is_file(), words


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```" in p.read_text("utf-8")], ids=lambda p: p.name
)
def test_commands_and_snippets(page, data, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    shutil.copytree(data, "data")
    shutil.copy(next(data.rglob("*_leftImg8bit.png")), "street.png")
    fit = Trainer.fit

    def fit_briefly(trainer):
        trainer.recipe = dataclasses.replace(trainer.recipe, epochs=1, crop=(16, 32))
        return fit(trainer)

    monkeypatch.setattr(Trainer, "fit", fit_briefly)
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        if file := re.match(r"# (\w+\.(py|yaml))\n", code):
            (tmp_path / file[1]).write_text(code)
        elif language == "python":
            exec(code, {})
        elif language == "bash":
            for line in code.splitlines():
                run_command(shlex.split(line, comments=True), cli)
        else:
            assert language in ("bibtex", "text"), code


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)(.+?)\)", page.read_text("utf-8")):
        name, _, anchor = target.partition("#")
        path = page.parent / name if name else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings
            ], target


def test_the_config_reference_follows_the_schema():
    assert config_reference.PAGE.read_text("utf-8") == config_reference.page()


@pytest.mark.parametrize(
    "command", ["demo", "train", "eval", "split", "sweep", "predict", "report", "export", "check"]
)
def test_each_commands_help_has_an_example_that_parses(command, capsys):
    with pytest.raises(SystemExit):
        parse([command, "--help"])
    example = capsys.readouterr().out.partition("example:\n")[2]
    assert parse(shlex.split(example)[1:]).command == command


@pytest.mark.parametrize("name", ["compare_strategies", "new_strategy"])
def test_notebooks_run_and_show_tables_and_progress(name, tmp_path):
    notebook = nbformat.read(ROOT / "examples" / f"{name}.ipynb", as_version=4)
    assert notebook.cells[1].source.startswith("epochs = ")
    notebook.cells[1].source = "epochs = 1"
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    shown = {
        kind
        for cell in notebook.cells
        for out in cell.get("outputs", [])
        for kind in out.get("data", {})
    }
    assert {"text/html", "application/vnd.jupyter.widget-view+json"} <= shown
    assert ("image/png" in shown) == (name == "compare_strategies")
