"""Tables say what they show. The runs are written from matrices that can be scored by hand."""

import csv
import io
import json
import os
import shutil
import tracemalloc

import numpy as np
import pytest
from helpers import ROOT, run_python, train_cil
from stored_runs import write_long, write_stored

from cisseg import compare, load_results
from cisseg.differences import describe_differences
from cisseg.errors import CissegError
from cisseg.results import Results, measures

CLASS_TASKS = {"S1": ([0, 1], "city"), "S2": ([2, 3], "city")}
# In the end, S2's classes take all of S1's pixels.
FORGOTTEN = [[0, 0, 5, 0], [0, 0, 0, 5], [0, 0, 5, 0], [0, 0, 0, 5]]


def two_tasks(folder, **changes):
    matrices = [{"city": np.eye(2, dtype=int)}, {"city": FORGOTTEN}]
    return write_stored(folder, CLASS_TASKS, matrices[changes.get("joint", 0) :], "abcd", **changes)


def two_domains(folder, first, second, **changes):
    tasks = {name: ([0, 1], name) for name in (first, second)}
    matrices = [{first: [[3, 1], [0, 4]], second: [[1, 0], [0, 1]]}] * 2
    return write_stored(folder, tasks, matrices, "ab", domains=[first, second], **changes)


def field_run(folder, sizes, dataset="voc", split="overlapped", **changes):
    ends = np.cumsum([1, *sizes]).tolist()
    tasks = {f"S{i + 1}": (range(ends[i], ends[i + 1]), dataset) for i in range(len(sizes))}
    matrices = [{dataset: np.eye(end, dtype=int)} for end in ends[1:]]
    config = {"scenario": {"split": split, "datasets": [{"name": dataset, "title": None}]}}
    names = [f"c{index}" for index in range(ends[-1])]
    options = {"domains": [dataset], "background": 0, "config": config} | changes
    return write_stored(folder, tasks, matrices, names, **options)


def cells(*runs, table=0, **options):
    """Row → column → text."""
    shown = compare(*runs, **options).tables()[table]
    names = [name for _, name in shown.columns[1:]]
    return {
        label: {name: cell and str(cell) for name, cell in zip(names, row, strict=True)}
        for label, *row in shown.rows
    }


def test_published_figures_stand_under_their_own_dataset(tmp_path):
    usual = cells(two_domains(tmp_path / "a", "bdd100k", "cityscapes"), paper=True)["FT (paper)"]
    assert (usual["bdd100k"], usual["cityscapes"], usual["mean"]) == ("31.1", "68.7", "49.9")
    label = "FT (paper) on BDD100K → Cityscapes"
    turned = cells(two_domains(tmp_path / "b", "cityscapes", "bdd100k"), paper=True)[label]
    assert (turned["bdd100k"], turned["cityscapes"]) == ("31.1", "68.7")
    kitti = cells(two_domains(tmp_path / "c", "bdd100k", "kitti"), paper=True)[label]
    assert (kitti["bdd100k"], kitti["kitti"], kitti["mean"]) == ("31.1", None, None)
    other = compare(two_domains(tmp_path / "d", "fog", "rain"), paper=True)
    assert "(paper)" not in str(other)
    assert "no published figures" in str(other)


def test_a_title_does_not_hide_the_dataset(tmp_path):
    datasets = [{"name": "cityscapes", "title": "Day"}, {"name": "kitti", "title": "bdd100k"}]
    config = {"scenario": {"split": "exclusive", "datasets": datasets}}
    run = two_domains(tmp_path / "a", "Day", "bdd100k", config=config)
    theirs = [r for r in compare(run, paper=True).records() if r["seed"] is None]
    assert [(record["on"], record["miou"]) for record in theirs] == [("Day", 68.7)]


def test_records_say_whose_figures_they_hold_and_hold_them_once(tmp_path, cli):
    for lr in (1, 2):
        two_domains(tmp_path / str(lr), "bdd100k", "kitti", train={"lr": lr})
    records = csv.DictReader(io.StringIO(cli("eval", tmp_path, "--paper", "--format", "csv")))
    (figure,) = (record for record in records if "paper" in record["method"])
    assert (figure["scenario"], figure["beside"]) == ("BDD100K → Cityscapes", "bdd100k → kitti")
    assert "Kalb et al." in figure["source"]


def test_the_fields_figures_go_with_their_protocol_only(tmp_path):
    def figure(method, sizes, **changes):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        records = compare(field_run(folder, sizes, method=method, **changes), paper=True).records()
        return [(r["on"], r["miou"], r["source"]) for r in records if r["seed"] is None]

    ((on, score, source),) = figure("PLOP", [15, 1, 1, 1, 1, 1])
    assert (on, score) == ("all", 54.64)
    assert "15-1 overlapped, with the background" in source
    ((_, score, source),) = figure("FT", [15, 5])
    assert (score, "without the background" in source) == (9.8, True)
    assert figure("MiB", [100, 50], dataset="ade20k")[0][1] == 32.79
    assert figure("PLOP", [15, 5], split="disjoint") == []
    assert figure("PLOP", [15, 5], dataset="ccp") == []
    assert figure("PLOP", [19, 1]) == figure("MiB+EWF", [15, 5]) == []


def test_titles_tell_protocols_apart(tmp_path):
    runs = [
        field_run(tmp_path / "a", [15, 5]),
        field_run(tmp_path / "b", [15, 1, 1, 1, 1, 1], split="disjoint"),
    ]
    titles = [table.title.partition(", ")[2] for table in compare(runs).tables()]
    assert titles == ["voc 15-5 overlapped", "voc 15-1 disjoint"]


def test_the_fields_table_by_hand(tmp_path):
    first = [[6, 2, 0], [0, 4, 0], [0, 0, 0]]  # 75 and 66.7; class 2 has no ground truth.
    last = [[6, 0, 1, 1], [2, 2, 0, 0], [0, 0, 0, 0], [0, 0, 0, 3]]  # 60, 50, left out, 75.
    tasks = {"S1": ([1, 2], "city"), "S2": ([3], "city")}
    run = write_stored(
        tmp_path / "a", tasks, [{"city": first}, {"city": last}], "_abc", background=0
    )
    row = cells(run)["FT"]
    assert [row[name] for name in ("old", "new", "all", "avg")] == ["55.0", "75.0", "61.7", "66.2"]
    records = {(r["after"], r["on"]): r for r in compare(run).records()}
    assert records["S2", "avg"]["miou"] == pytest.approx((425 / 6 + 185 / 3) / 2)
    assert ("S1", "avg") not in records
    assert not any(record["task_identity"] for record in records.values())
    assert run.miou("S1") == 50


def test_every_caption_and_record_names_the_tasks_identity(tmp_path):
    comparison = compare(two_tasks(tmp_path / "a"))
    for kind in ("text", "markdown", "latex", "html"):
        assert "S1, S2 use the task" in comparison.format(kind)
    final = {r["on"]: (r["miou"], r["task_identity"]) for r in comparison.records()}
    assert final == {"S1": (100, True), "S2": (100, True), "all": (25, False)}
    assert "identity" not in str(compare(two_domains(tmp_path / "b", "fog", "rain")))


def test_a_methods_own_learning_rate_shows_where_rows_differ(tmp_path):
    old = two_tasks(tmp_path / "a", strategies=[{"name": "ft", "lr_scale": 0.025}])
    plain = two_tasks(tmp_path / "b", method="CIL", strategies=[{"name": "cil"}])
    new = two_tasks(tmp_path / "c", method="Mine", stage=lambda i: {"lr_scale": [1, 0.3][i]})
    factors = {label: row["LR factor"] for label, row in cells(old, plain, new).items()}
    assert factors == {"FT": "1/40", "CIL": "1", "Mine": "0.3"}
    assert "LR factor" not in cells(plain)["CIL"]
    assert compare(old).records()[-1]["lr_scale"] == 0.025


def test_the_step_that_was_kept_shows(tmp_path):
    run = two_tasks(tmp_path / "a", stage=lambda i: {"kept_step": [10, 3][i]})
    assert (cells(run)["FT"]["Steps"], cells(run)["FT"]["Kept"]) == ("20", "13")
    assert "FT kept step 3 of 10 in S2" in str(run)
    assert compare(run).records()[-1]["kept_step"] == 3
    assert "Kept" not in str(two_tasks(tmp_path / "b"))


def test_twins_count_once(tmp_path, cli):
    two_tasks(tmp_path / "a"), two_tasks(tmp_path / "b"), two_tasks(tmp_path / "c", seed=1)
    assert cells(tmp_path)["FT"]["Seeds"] == "2"
    assert f"same settings and seed: {tmp_path / 'b'}." in cli("eval", tmp_path)
    assert {record["run"][-1] for record in compare(tmp_path).records()} == {"a", "c"}


def test_a_run_from_before_a_setting_shares_a_row_with_one_at_its_default(tmp_path):
    def newer(name, momentum, seed):
        train, defaults = {"lr": 0.1, "momentum": momentum}, {"train": {"momentum": 1}}
        return two_tasks(tmp_path / name, train=train, defaults=defaults, seed=seed, format=3)

    table = cells(two_tasks(tmp_path / "a"), newer("b", 1.0, 1), newer("c", 0.5, 2))
    seeds = {label: row["Seeds"] for label, row in table.items()}
    assert seeds == {"FT (train.momentum=1)": "2", "FT (train.momentum=0.5)": "1"}


@pytest.mark.parametrize(
    ("changes", "labels", "note"),
    [
        ({"rescaled": True}, ["not rescaled", "rescaled"], "differ in how they are scored"),
        ({"code": {"my:A": "222222ff"}}, ["code 111111", "code 222222"], "code was edited"),
        ({"code": {}}, ["code 111111", "code unknown"], "may have been edited"),
        (
            {"train": {"lr": 0.1, "later": {"lr": 1}}},
            ["train.later.lr=(unset)", "train.later.lr=1"],
            "",
        ),
        (
            {"task_recipes": {"1": {"lr": 1}}},
            ["task_recipes.1.lr=(unset)", "task_recipes.1.lr=1"],
            "",
        ),
    ],
)
def test_rows_that_are_not_averaged_say_why(tmp_path, changes, labels, note):
    plugin = {"strategies": [{"name": "my:A"}], "code": {"my:A": "111111ff"}}
    runs = (
        two_tasks(tmp_path / "a", **plugin),
        two_tasks(tmp_path / "b", seed=1, **plugin | changes),
    )
    assert list(cells(runs)) == [f"FT ({label})" for label in labels]
    assert note in str(compare(runs))


def test_plop_from_before_format_3_is_not_taken_for_todays(tmp_path):
    defaults = {"plop": {"distil_decoder": True}}
    new = {"strategies": [{"name": "plop", "distil_decoder": True}], "defaults": defaults}
    old = two_tasks(tmp_path / "a", strategies=[{"name": "plop"}])
    labels = list(cells(old, two_tasks(tmp_path / "b", seed=1, format=3, **new)))
    assert labels == ["FT (distil_decoder=false)", "FT (distil_decoder=true)"]


def test_edited_code_is_named_in_words():
    before, now = ({"code": {"my.own:A": digest}} for digest in ("11", "22"))
    assert describe_differences(before, now) == "  my.own:A: the plug-in's code was edited"


def test_a_strategy_that_does_not_train_follows_its_family(tmp_path):
    runs = [
        two_tasks(tmp_path / "a", method="CIL"),
        two_tasks(tmp_path / "b", method="FT+Mine", family="FT"),
        two_tasks(tmp_path / "c", method="FT+Cal"),
        two_tasks(tmp_path / "d"),
    ]
    assert list(cells(runs)) == ["FT", "FT+Mine", "FT+Cal", "CIL"]


def test_a_domain_is_scored_on_the_classes_that_it_labels(tmp_path):
    tasks = {"S1": ([0, 1, 2], "city"), "S2": ([0, 1], "farm")}
    matrices = {"city": np.eye(3, dtype=int), "farm": [[1, 0, 1], [0, 2, 0], [0, 0, 0]]}
    domains = ["city", {"name": "farm", "classes": [0, 1]}]
    run = write_stored(tmp_path / "a", tasks, [matrices] * 2, "abc", domains=domains)
    assert (run.miou("farm"), run.miou()) == (75, 87.5)
    assert cells(run, table=2, per_class=True) == {"a": {"FT": "50.0"}, "b": {"FT": "100.0"}}


def test_a_missing_holdout_is_no_score(tmp_path, cli):
    rain = {"rain": {"all": [[1, 0], [0, 1]], "subsets": {}}}
    run = two_domains(tmp_path / "a", "fog", "rain", stage=lambda i: {"holdout": rain} if i else {})
    row = cells(run, split="holdout")["FT"]
    assert (row["fog"], row["rain"], row["mean"]) == (None, "100.0", None)
    assert measures.forgetting(run, "holdout") is measures.mean_over_steps(run, "holdout") is None
    cli("report", tmp_path / "a", "--split", "holdout", "--out", tmp_path / "page.html")
    two_tasks(tmp_path / "b", stage=lambda i: {"holdout": {}})
    assert "no hold-out" in cli("eval", tmp_path / "b", "--split", "holdout", fails=True)


DAMAGE = [
    ("results.json", lambda text: text[:100]),
    ("results.json", lambda text: text.replace("[0, 0, 5, 0], ", "", 1)),
    ("results.json", lambda text: text.replace("[0, 1, 2, 3]", "[0, 1, 2]")),
    ("results.json", lambda text: text.replace("5, 0]", "null, 0]")),
    ("results.json", lambda text: text.replace('"steps"', '"stops"')),
    ("run.json", lambda text: text.replace('"environments"', '"other"')),
    ("run.json", lambda text: text.replace('"seed": 1', '"seed": null')),
    ("run.json", lambda text: text.replace('"strategies": []', '"strategies": [3]')),
]


@pytest.mark.parametrize(("name", "damage"), DAMAGE)
def test_a_damaged_run_is_named_and_the_others_are_shown(tmp_path, capsys, name, damage):
    from cisseg.cli import main

    two_tasks(tmp_path / "broken", seed=1), two_tasks(tmp_path / "whole", method="CIL")
    path = tmp_path / "broken" / name
    path.write_text(damage(path.read_text()))
    assert main(["eval", str(tmp_path), "--format", "json"]) == 1
    out, err = capsys.readouterr()
    assert {record["method"] for record in json.loads(out)} == {"CIL"}
    assert str(tmp_path / "broken") in err


def test_the_report_names_a_damaged_run_and_a_damaged_picture(tmp_path, cli):
    for name in ("lost", "torn"):
        shutil.copytree(ROOT / "tests/fixtures/format1/finished", tmp_path / name)
    (tmp_path / "lost/run.json").unlink()
    (tmp_path / "torn/samples/task2-domain1-1.png").write_bytes(b"")
    error = cli("report", tmp_path, "--out", tmp_path / "page.html", fails=True)
    page = (tmp_path / "page.html").read_text()
    for text in (error, page):
        assert str(tmp_path / "lost") in text
        assert "task2-domain1-1.png" in text
    assert "CIL+R 2+EWC" in page


@pytest.mark.parametrize("encoding", ["cp1252", "cp437", "ascii"])
def test_a_console_that_lacks_characters_gets_stand_ins(tmp_path, encoding):
    for seed in (0, 1):
        two_domains(tmp_path / str(seed), "fog", "東京", seed=seed)
    options = {"env": os.environ | {"PYTHONIOENCODING": encoding}, "encoding": encoding}
    script = "import cisseg, sys; print(cisseg.compare(sys.argv[1]))"
    for command in (["-m", "cisseg", "eval"], ["-c", script]):
        assert r"fog -> \u6771\u4eac" in run_python(*command, tmp_path, **options).stdout
    assert "sweep" in run_python("-m", "cisseg", "--help", **options).stdout


def test_joint_training_is_drawn_at_the_end_only(tmp_path):
    from cisseg.report import plots

    runs = two_tasks(tmp_path / "a"), two_tasks(tmp_path / "b", method="Joint", joint=True)
    lines = {line.get_label(): line for line in plots.miou_over_tasks(runs).axes[0].lines}
    assert lines["Joint"].get_xydata().tolist() == [[1, 25]]
    assert lines["FT"].get_xydata().tolist() == [[0, 100], [1, 25]]


def test_a_long_run_takes_little_memory_and_few_shapes_and_loses_nothing(tmp_path):
    from cisseg.report import plots

    write_long(tmp_path / "a")
    tracemalloc.start()
    run = Results.load(tmp_path / "a")
    str(run)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 4e6  # As lists, its matrices take 28 MB.
    assert len(plots.class_distribution(run).findobj()) < 1000
    stored = json.loads((tmp_path / "a/results.json").read_text())["stages"]
    assert run.stages == stored
    assert run.confusion().tolist() == stored[-1]["val"]["ade"]["all"]


def test_weights_are_scored_on_other_data(data, tmp_path, cli):
    cli(*train_cil(data, tmp_path / "run"))
    (tmp_path / "own.yaml").write_text("scenario: {datasets: [cityscapes]}")
    (tmp_path / "two.yaml").write_text("scenario: {datasets: [kitti, cityscapes]}")
    (run,) = load_results(tmp_path / "run")

    def on(name, *options, fails=False):
        command = ["eval", tmp_path / "run", "--data", data, "--on", tmp_path / name]
        return cli(*command, *options, fails=fails)

    records = json.loads(on("two.yaml", "--format", "json", "--per-class"))
    scores = {record["on"]: record["miou"] for record in records}
    assert scores["cityscapes"] == pytest.approx(run.miou())
    assert scores["all"] == pytest.approx((scores["kitti"] + scores["cityscapes"]) / 2)
    assert all(record["other_data"] for record in records)
    assert records[1]["iou/road"] == pytest.approx(run.class_iou()[0])
    table = on("own.yaml", "--per-class")
    assert "Scored on other data" in table
    assert table.splitlines()[3].split()[:2] == ["CIL", f"{run.miou():.1f}"]
    for option in (["--measures"], ["--paper"], ["--split", "holdout"]):
        assert "does not go with --on" in on("own.yaml", *option, fails=True)
    assert "need no --data" in cli("eval", tmp_path / "run", "--data", data, fails=True)


def test_an_unknown_domain_or_split_is_an_error_and_no_missing_score(tmp_path):
    run = two_tasks(tmp_path / "a")
    with pytest.raises(CissegError, match="Did you mean 'city'"):
        run.class_iou("cty")
    with pytest.raises(CissegError, match="Unknown split"):
        run.miou(split="test")
