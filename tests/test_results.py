"""Tables and measures, on stored runs whose numbers can be worked out by hand."""

import csv
import io
import json
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
from helpers import ROOT, run_python, trainer

from cisseg import compare, load_model, load_results
from cisseg.results import Results, measures
from cisseg.strategies import FT, Replay


def write_run(folder, method="CIL", seed=0, hits=8, classes="abcdef", lr=0.1, joint=False):
    """Three tasks of two classes, ten pixels a class. In the end, `hits` of class 0's remain."""
    tasks = [
        {"name": f"S{i + 1}", "classes": [2 * i, 2 * i + 1], "domain": "city", "images": 9}
        for i in range(3)
    ]
    scenario = {
        "classes": list(classes),
        "height": None,
        "tasks": tasks,
        "domains": [{"name": "city"}],
        "subsets": [[task["name"], task["classes"]] for task in tasks],
    }
    stages = []
    for count in [3] if joint else [1, 2, 3]:
        matrix = 10 * np.eye(2 * count, dtype=int)
        if count == 3:
            matrix[0, [0, 4]] = hits, 10 - hits
        subsets = {f"S{i + 1}": [[10, 0], [0, 10]] for i in range(count)}
        scores = {"city": {"all": matrix.tolist(), "subsets": subsets}}
        stages.append(
            {
                "name": "joint" if joint else f"S{count}",
                "learned": list(range(2 * count)),
                "val": scores,
                "holdout": scores,
                "steps": 5,
                "seconds": 60,
                "stored_bytes": count * 10**6,
                "parameters": 10**6,
            }
        )
    settings = {
        "scenario": scenario,
        "joint": joint,
        "model": {"name": "erfnet"},
        "train": {"lr": lr},
        "strategies": [],
    }
    record = {"format": 1, "method": method, "seed": seed, "settings": settings}
    record |= {"changed": [], "environments": [{"precision": "bf16", "cisseg": "0.1.0"}]}
    record["class_distribution"] = {task["name"]: [1] * 6 for task in tasks}
    folder.mkdir(parents=True)
    (folder / "run.json").write_text(json.dumps(record))
    (folder / "results.json").write_text(
        json.dumps({"format": 1, "finished": True, "stages": stages})
    )
    return Results.load(folder)


def test_measures_by_hand(tmp_path):
    run, nan = write_run(tmp_path / "a", hits=0), np.nan
    # Class 0 ends at IoU 0, and class 4, which takes its pixels, at 50.
    np.testing.assert_allclose(
        measures.score_matrix(run), [[100, nan, nan], [100, 100, nan], [50, 100, 75]]
    )
    np.testing.assert_allclose(measures.class_forgetting(run), [100, 0, 0, 0, nan, nan])
    assert measures.measures(run, joint_score=80) == pytest.approx(
        {
            "forgetting": 25,
            "backward_transfer": -25,
            "mean_over_steps": 275 / 3,
            "share_of_joint": 93.75,
            "minutes": 3,
            "stored_mb": 3,
            "parameters_m": 1,
        }
    )
    assert run.miou("S1") == 100
    assert run.miou("S3", after="S2") is None


def test_the_table_has_the_papers_layout_with_deviation_and_count(tmp_path, cli):
    write_run(tmp_path / "a", hits=0), write_run(tmp_path / "b", seed=1, hits=10)
    write_run(tmp_path / "c", "Joint", hits=10, joint=True)
    lines = cli("eval", tmp_path, tmp_path / "a", "--format", "markdown", "--measures").splitlines()
    assert lines[2] == (
        "| Method | S1 after S2 | S2 after S2 | S1 after S3 | S2 after S3 | S3 after S3 "
        "| all after S3 | Seeds | Steps |"
    )
    assert lines[4] == "| Joint | – | – | 100.0 | 100.0 | 100.0 | 100.0 | 1 | 5 |"
    assert lines[5].endswith("| 100.0 ± 0.0 | 87.5 ± 17.7 | 2 | 15 |")
    assert any(
        line.startswith("| CIL | 12.5 ± 17.7 | -12.5 ± 17.7 | 95.8 ± 5.9 | 87.5 ± 17.7")
        for line in lines
    )


def test_runs_whose_settings_differ_are_never_averaged(tmp_path, caplog):
    first = write_run(tmp_path / "a", hits=0)
    table = str(compare(first, write_run(tmp_path / "b", seed=1, lr=0.2)))
    assert "±" not in table
    assert "CIL (train.lr=0.1)" in table
    assert "CIL (train.lr=0.2)" in table
    assert "CIL has several rows" in caplog.text
    assert "LwF (train.lr=0.2)" in str(compare(first, write_run(tmp_path / "e", "LwF", lr=0.2)))
    apart = compare(first, write_run(tmp_path / "c", seed=1, classes="uvwxyz"))
    assert len({table.title for table in apart.tables()}) == 2
    assert len({record["scenario"] for record in apart.records()}) == 2


def test_a_table_says_what_its_row_names_do_not(classes):
    changed = trainer(classes, [FT(lr_scale=1), Replay(size=3)], precision="fp32").fit()
    table = str(compare(changed, trainer(classes, [FT()], precision="bf16").fit()))
    assert "defaults. FT+R 3 (train.precision=fp32): lr_scale=1." in table
    assert "different precisions: bf16, fp32" in table


def test_the_papers_figures_are_marked_and_only_on_request(runs, tmp_path, cli):
    assert "(paper)" not in cli("eval", runs, "--paper")  # The paper has no such model.
    runs = shutil.copytree(runs, tmp_path / "runs")
    for record in runs.rglob("run.json"):
        record.write_text(record.read_text().replace("plugins:Tiny", "erfnet"))
    assert "56.6" not in cli("eval", runs)
    (line,) = (line for line in cli("eval", runs, "--paper").splitlines() if "CIL (paper)" in line)
    assert line.split()[2:8] == ["78.3", "69.8", "78.1", "42.3", "82.0", "56.6"]
    rows = json.loads(cli("eval", runs, "--paper", "--per-class", "--format", "json"))
    figure = {"method": "FT (paper)", "seed": None, "after": "S3", "on": "all", "miou": 16.1}
    assert any(figure.items() <= row.items() for row in rows)
    first = next(row for row in rows if (row["method"], row["on"]) == ("CIL", "all"))
    assert first["iou/car"] is None
    assert first["iou/road"] > 50


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.sources, self.texts = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def test_names_stay_text(tmp_path, cli):
    name, classes = '=<script>"a&b_c%d|e', ["_x", "$\\frac$", "[1]*", "+2", "<b>", "a\nb"]
    write_run(tmp_path / "run", name, classes=classes)

    def output(kind):
        return cli("eval", tmp_path / "run", "--per-class", "--format", kind)

    assert r'| =&lt;script&gt;"a&amp;b\_c%d\|e |' in output("markdown")
    assert "| a b |" in output("markdown")
    assert r'=\textless{}script\textgreater{}"a\&b\_c\%d\textbar{}e &' in output("latex")
    assert r"\$\textbackslash{}frac\$ &" in output("latex")
    assert "\n{[}1]{*} &" in output("latex")
    assert "In `all', all classes" in output("latex")
    assert next(csv.DictReader(io.StringIO(output("csv"))))["method"] == f"'{name}"
    assert json.loads(output("json"))[0]["method"] == name
    cli("report", tmp_path / "run", "--out", tmp_path / "page.html")
    page = Page((tmp_path / "page.html").read_text())
    assert "script" not in page.tags
    assert {name, "<b>"} <= set(page.texts)


def test_the_report_is_one_self_contained_page(runs, tmp_path, cli):
    cli("report", runs, "--out", tmp_path / "page.html")
    page = Page((tmp_path / "page.html").read_text())
    assert len(page.sources) == 8  # Curve, heat map, three confusions, distribution, two images.
    assert all(source.startswith("data:image/png") for source in page.sources)
    assert "must name an .html file" in cli(
        "report", runs, "--out", runs / "x/run.json", fails=True
    )


def test_plots_show_the_stored_numbers_and_save_as_pdf(tmp_path):
    from cisseg.report import plots

    run = write_run(tmp_path / "a", hits=0)
    figure = plots.miou_over_tasks(run)
    assert figure.axes[0].lines[0].get_ydata().tolist() == [100, 100, 75]
    assert plots.confusion_by_task(run).axes[0].images[0].get_array()[0].tolist() == [
        0,
        0,
        0,
        0,
        100,
        0,
    ]
    figure.savefig(tmp_path / "figure.pdf")
    assert (tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF")


def test_help_and_eval_on_100_runs_import_no_torch(tmp_path):
    for seed in range(100):
        write_run(tmp_path / str(seed), seed=seed)
    for arguments, expected in ((["--help"], "usage"), (["eval", tmp_path], " 100 ")):
        done = run_python("-X", "importtime", "-m", "cisseg", *arguments)
        assert expected in done.stdout
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert "argparse" in imported
        assert not imported & {"torch", "pydantic", "matplotlib"}


def test_missing_damaged_and_newer_runs_get_a_message(tmp_path, cli):
    assert "There is no run" in cli("eval", tmp_path, fails=True)
    write_run(tmp_path / "a")
    for content, message in (
        ("{", "Cannot read"),
        ("[]", "not written by cisseg"),
        ('{"format": 1}', "damaged"),
        ('{"format": 99}', "Upgrade"),
    ):
        (tmp_path / "a/results.json").write_text(content)
        assert message in cli("eval", tmp_path, fails=True)


def test_a_stored_run_of_format_1_opens_whole(tmp_path, cli):
    """Never regenerate this fixture: it stands for the runs that users have."""
    fixture = shutil.copytree(ROOT / "tests/fixtures/format1", tmp_path / "format1")
    finished, interrupted = load_results(fixture / "finished", fixture / "interrupted")
    assert (finished.method, finished.tasks, interrupted.tasks) == (
        "CIL+R 2+EWC",
        ["S1", "S2", "S3"],
        ["S1"],
    )
    assert finished.miou() == pytest.approx(4.723912136547495)
    cli("report", fixture / "finished", "--out", tmp_path / "page.html")
    assert len(load_model(finished, "S2").network.classes) == 12
    again = cli(
        "eval", fixture / "finished", "--recompute", "--data", fixture / "data", "--format", "json"
    )
    assert json.loads(again)[-1]["miou"] == pytest.approx(finished.miou(), abs=0.05)
    cli(
        "train",
        "--config",
        fixture / "config.yaml",
        "--data",
        fixture / "data",
        "--out",
        fixture / "interrupted",
    )
    assert Results.load(fixture / "interrupted").miou() == pytest.approx(finished.miou(), abs=0.5)


def test_a_stored_run_of_format_2_resumes_and_keeps_its_offsets(tmp_path, cli):
    """Never regenerate this fixture either."""
    run = shutil.copytree(ROOT / "tests/fixtures/format2", tmp_path / "run")
    older = ROOT / "tests/fixtures/format1"
    assert load_model(run, "S1").network.offsets.abs().max() > 0.1
    config = ["--config", older / "config.yaml", "strategies=[{name: mosaic, size: 2}]"]
    cli("train", *config, "--data", older / "data", "--out", run)
    assert Results.load(run).miou() == pytest.approx(4.589, abs=0.5)


def test_erfnets_tensors_keep_the_names_of_format_1():
    from cisseg.models import ERFNet, Segmenter

    network = Segmenter(ERFNet())
    network.add_classes(range(19))
    shapes = {name: list(value.shape) for name, value in network.state_dict().items()}
    assert shapes == json.loads((ROOT / "tests/fixtures/format1/erfnet.json").read_text())
