"""Runs the manual's commands and snippets, and the notebooks, on generated data and briefly."""

import dataclasses
import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import nbformat
import pytest
from frames import labels, picture
from helpers import QUICK, ROOT, run_python, save
from nbclient import NotebookClient

from cisseg import Trainer, compare, load_config, load_model, load_results
from cisseg.cli.arguments import parse
from cisseg.models import DeepLabV3
from cisseg.strategies import Ledger
from cisseg.sweep import load_sweep

sys.path.append(str(ROOT / "scripts"))
import config_reference

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
SLOW_PAGES = {
    *("clusters", "extending", "ledger", "models", "own_method", "reproduce", "results", "speed")
}
NOTEBOOKS = ["compare_strategies", "new_strategy"]
BRIEF = [*QUICK, "train.batch_size=24", "scenario.height=16", "scenario.score_size=null"]
SETS_UP = re.compile(r"pip install |pre-commit install|source |python -m venv |pytest")


@pytest.fixture(scope="module")
def every_layout(data, tmp_path_factory):
    """The streets, and noise in the layouts of VOC, Clothing Co-Parsing and ADE20K."""
    root = shutil.copytree(data, tmp_path_factory.mktemp("docs") / "data")
    for split, ade_split, count in (("train", "training", 12), ("val", "validation", 2)):
        ids = [f"ADE_{split}_{number}" for number in range(count)]
        for home in (root / "VOCdevkit/VOC2012", root / "ccp"):
            for id in ids:
                save(home / f"JPEGImages/{id}.jpg", picture(f"{home.name} {id}"))
                for masks in ("SegmentationClass", "SegmentationClassAug"):
                    save(home / f"{masks}/{id}.png", labels(id, count=21))
            (home / "splits").mkdir(exist_ok=True)
            (home / f"splits/{split}.txt").write_text("\n".join(ids))
        for id in ids:
            home = root / "ADEChallengeData2016"
            save(home / f"images/{ade_split}/{id}.jpg", picture(id))
            save(home / f"annotations/{ade_split}/{id}.png", labels(id, count=151))
    return root


def without_weights(config):
    """The settings under which Ledger accepts an encoder that was not downloaded."""
    ledgers = [n for n, strategy in enumerate(config.strategies) if isinstance(strategy, Ledger)]
    return [f"strategies.{position}.random_encoder" for position in ledgers]


def shortening(words):
    """Checks a command's configs as they are written, and returns overrides that make it brief."""
    arguments, fewer = parse(words), []
    if arguments.command == "demo":
        return BRIEF
    if arguments.command == "train":
        configs = [load_config(*arguments.config, overrides=arguments.overrides)]
        fewer = [f"{key}=true" for key in without_weights(configs[0])]
    elif arguments.command == "sweep":
        plan, jobs = load_sweep(arguments.config, arguments.overrides)
        configs = [job.config for job in jobs]
        # Methods have tests of their own. A user's own method is usually the last.
        ends = dict.fromkeys(tuple(plan.methods[end].config) for end in (0, -1))
        methods = []
        for files in ends:
            keys = without_weights(load_config(*files, *plan.configs))
            methods.append({"config": files, "grid": {key: [True] for key in keys}})
        fewer = [f"methods={json.dumps(methods)}", f"protocols={plan.protocols[:1]}", "seeds=[0]"]
        fewer += ["grid=null", "grid={}", "slurm=null", "workers=1"]
    else:
        return ["--small"] if arguments.command == "check" else []
    is_heavy = any(isinstance(config.model, DeepLabV3) for config in configs)
    return [*fewer, *["model.name=plugins:Tiny"] * is_heavy, *BRIEF]


def run_command(line, cli, monkeypatch):
    words = shlex.split(line, comments=True)
    match words:
        case ["cisseg", *arguments, ">", file]:
            Path(file).write_text(cli(*arguments), "utf-8")
        case ["cisseg", *arguments]:
            cli(*arguments, *shortening(arguments))
        case ["torchrun", *arguments]:
            run_python("-m", "torch.distributed.run", "--local-addr=127.0.0.1", *arguments, *QUICK)
        case ["export", assignment]:
            monkeypatch.setenv(*assignment.split("="))
        case ["python", script, *_] if script.startswith("scripts/"):
            assert (ROOT / script).is_file()  # These install, test or time: a test cannot run them.
        case _:
            assert SETS_UP.match(line), line


def check_tutorial():
    assert re.search(r"(?m)^PseudoLabels & .*\d", Path("table.tex").read_text("utf-8"))


def check_own_method():
    (run,) = load_results("runs/rich")
    assert (run.method, run.tasks) == ("CIL+Rich", ["S1", "S2", "S3"])


def check_own_classes():
    assert load_model("runs/own").classes == ["background", "road", "sidewalk", "car", "tram"]
    assert len(list(Path("overlays").iterdir())) == 8
    assert "these means leave it out" in str(compare("runs/own", measures=True))


def check_extending():
    from mlflow import MlflowClient

    (logged,) = MlflowClient("sqlite:///mlflow.db").search_runs(["0"])
    (run,) = load_results("runs/logged")
    assert logged.info.status == "FINISHED"
    assert logged.data.params["lr"] == "0.004"
    assert {"loss/ce", "loss/kd", "lr"} <= logged.data.metrics.keys()
    assert logged.data.metrics["val_miou/all"] == pytest.approx(run.miou())


OUTCOMES = {
    "tutorial": check_tutorial,
    "own_method": check_own_method,
    "own_classes": check_own_classes,
    "extending": check_extending,
}


@pytest.fixture
def working_folder(every_layout, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    shutil.copytree(every_layout, "data")
    shutil.copy(next(every_layout.rglob("*_leftImg8bit.png")), "street.png")
    yield tmp_path
    for module in tmp_path.glob("*.py"):  # Another page may use the same name.
        sys.modules.pop(module.stem, None)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.stem in SLOW_PAGES))
        for page in PAGES
        if "```" in page.read_text("utf-8")
    ],
)
def test_commands_and_snippets(page, working_folder, monkeypatch, cli):
    fit = Trainer.fit

    def fit_briefly(trainer):
        trainer.recipe = dataclasses.replace(trainer.recipe, epochs=1, crop=(16, 32))
        return fit(trainer)

    monkeypatch.setattr(Trainer, "fit", fit_briefly)
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        if file := re.match(r"# (\w+\.(py|yaml))\n", code):
            (working_folder / file[1]).write_text(code, "utf-8")
        elif language == "python":
            exec(code, {})
        elif language == "bash":
            for line in code.splitlines():
                run_command(line, cli, monkeypatch)
        else:
            assert language in ("bibtex", "mermaid", "text"), code
            assert not re.search(r"(?m)^cisseg \w+ -", code), "a command belongs in a bash block"
    if page.stem in OUTCOMES:
        OUTCOMES[page.stem]()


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


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_notebooks_keep_their_outputs(name):
    path = ROOT / "examples" / f"{name}.ipynb"
    cells = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert cells[-1].outputs
    assert not re.search(r"[\s\"'(]/(home|root|tmp|work|Users)/", path.read_text("utf-8"))
    assert path.stat().st_size < 400_000


@pytest.mark.slow
@pytest.mark.parametrize("name", NOTEBOOKS)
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
