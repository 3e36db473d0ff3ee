import re

import pytest
from helpers import QUICK, TINY, train_cil

from cisseg import Recipe, load_config
from cisseg.config.sources import SHIPPED
from cisseg.errors import CissegError
from cisseg.strategies import CIL, L2, Replay
from cisseg.sweep import load_sweep


def shipped(*folders):
    paths = [path for folder in folders for path in sorted((SHIPPED / folder).glob("*.yaml"))]
    return [f"{path.parent.name}/{path.stem}" for path in paths if path.stem != "base"]


def from_text(tmp_path, text):
    (tmp_path / "mine.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config("class_inc/cil", tmp_path / "mine.yaml")


@pytest.mark.parametrize("name", shipped("class_inc", "domain_inc", "mixed"))
def test_every_method_config_trains(name, data, tmp_path, cli):
    settings = [*TINY, *["model.name=ledger_tools:Frozen"] * name.endswith("ledger")]
    table = cli("train", "--config", name, "--data", data, "--out", tmp_path, *settings)
    assert table == cli("eval", tmp_path)
    assert table.splitlines()[4].lower().startswith(name.split("/")[1][:2])


# These have tests of their own, here and in test_voc_ade20k.py.
NEED_OTHER_DATA = "klingner|disjoint|voc|ade20k|ccp"


@pytest.mark.parametrize(
    "name",
    [n for n in shipped("benchmarks", "protocols") if not re.search(NEED_OTHER_DATA, n)],
)
def test_every_benchmark_and_protocol_trains(name, data, tmp_path, cli):
    method = "domain_inc/lwf" if "kitti" in name or "acdc" in name else "class_inc/cil"
    settings = [*QUICK, "scenario.height=32"] if "benchmarks" in name else TINY
    assert "all" in cli(
        "train", "--config", method, "--config", name, "--data", data, "--out", tmp_path, *settings
    ).replace("mean", "all")


@pytest.mark.parametrize("name", ["klingner", "14-1_disjoint", "10-1_disjoint"])
def test_protocols_that_need_particular_frames_train(name, tmp_path, cli):
    import numpy as np
    from helpers import save

    from cisseg.classes import LABEL_IDS

    rng, plan = np.random.default_rng(0), load_config("class_inc/cil", f"protocols/{name}").scenario
    for number, task in enumerate(plan.tasks):
        common = (
            [c for t in plan.tasks if not t.containing for c in t.classes]
            if name[:2] == "10"
            else []
        )
        ids = [LABEL_IDS[c] for c in task.classes + common]
        for split, city, n in (
            (s, c, n) for s in ("train", "val") for c in task.prefixes or ["ulm"] for n in range(3)
        ):
            id = f"{split}/{city}/{city}_{number}_{n}"
            save(
                tmp_path / f"leftImg8bit/{id}_leftImg8bit.png",
                rng.integers(255, size=(16, 32, 3), dtype=np.uint8),
            )
            save(
                tmp_path / f"gtFine/{id}_gtFine_labelIds.png",
                rng.choice(ids, (16, 32)).astype(np.uint8),
            )
    configs = ["--config", "class_inc/cil", "--config", f"protocols/{name}"]
    assert f"after S{len(plan.tasks)}" in cli(
        "train", *configs, "--data", tmp_path, "--out", tmp_path / "run", *TINY
    )


@pytest.mark.parametrize("name", shipped("sweeps"))
def test_every_sweep_validates(name):
    plan, jobs = load_sweep([name])
    assert len({job.folder for job in jobs}) == len(jobs) >= len(plan.methods)
    assert (plan.split == "holdout") == ("lambda" in name)


def test_the_defaults_are_the_papers_recipe():
    config = load_config("configs/class_inc/cil.yaml")
    assert config.train == Recipe(
        epochs=250, batch_size=6, crop=(512, 1024), lr=4e-4, weight_decay=3e-4
    )
    assert (config.model.pretrained, config.strategies) == ("imagenet", [CIL()])
    assert load_config("domain_inc/ft").train.batch_size == 16


def test_later_layers_win_and_reach_into_lists():
    overrides = [
        "train.lr=1e-5",
        "strategies.1.size=8",
        "model=erfnet",
        "scenario.datasets.0.root=/x",
    ]
    config = load_config("class_inc/cil_replay", "benchmarks/bdd_quick", overrides=overrides)
    assert (config.train.lr, config.train.crop, config.model.pretrained) == (
        1e-5,
        (72, 128),
        "none",
    )
    assert config.strategies == [CIL(), Replay(size=8)]
    assert (
        config.scenario.datasets[0].to_dict() | {"name": "bdd100k", "root": "/x"}
        == config.scenario.datasets[0].to_dict()
    )


@pytest.mark.parametrize(
    "text",
    [
        "train:\n  lr: 1e-5\n  epochs: 10\nstrategies: [l2]\n",
        "\ufefftrain:\r\n  lr: 1e-5  \r\n  epochs: 10\r\nstrategies: [l2]\r\n\r\n",
        "train:\n  lr: 1E-05\n  epochs: 010\nstrategies: L2".encode("utf-16"),
        "---\n# größe\ntrain: {lr: '0.00001', epochs: 10.0}\nstrategies:\n- name: l2\n...\n",
        "train.lr: .00001\ntrain.epochs: 10\nstrategies: {name: l2}",
        "train:\n  <<: &a {lr: 1e-5, epochs: 3}\n  epochs: 10\nstrategies: [l2]",
    ],
)
def test_configs_as_people_type_them(text, tmp_path):
    config = from_text(tmp_path, text)
    assert (config.train.lr, config.train.epochs, config.strategies) == (1e-5, 10, [L2()])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train:\n  epoch: 3", "train.epoch: unknown key 'epoch'. Did you mean 'epochs'?"),
        ("sead: 3", "sead: unknown key 'sead'. Did you mean 'seed'?"),
        (
            "strategies: [{name: replay, sise: 3}]",
            "strategies.0.sise: unknown key 'sise'. Did you mean 'size'?",
        ),
        ("strategies: [cill]", "unknown strategy 'cill'. Did you mean 'cil'?"),
        ("strategies: ['os:system']", "must be a subclass"),
        ("strategies: ['nowhere:X']", "cannot import 'nowhere:X'"),
        (
            "strategies: [{name: 'plugins:Confident', weight: high}]",
            "strategies.0.weight: Input should be a valid number",
        ),
        ("model: {name: unet}", "model: unknown model 'unet'"),
        ("train: {epochs: yes}", "train.epochs: Input should be a valid integer"),
        ("train: {epochs: 2.5}", "(got 2.5)"),
        ("train:\n  lr: 0,001", "train.lr: Input should be a valid number"),
        ("train: {lr: nan}", "train.lr: Input should be a finite number"),
        ("train: {crop: 512}", "train.crop: Input should be a valid tuple"),
        ("train:\n  lr:\n", "(got nothing)"),
        ("seed: 1\nseed: 2", "line 2: 'seed' is set twice"),
        ("train:\n\tlr: 1", "line 2"),
        ("- a", "must hold `key: value` lines"),
        ("base: mine.yaml", "inherits from itself"),
        ("seed: !!python/object/apply:os.getpid []", "could not determine a constructor"),
        ("a: &a [*a]", "expands to more than"),
        ("#" * 2**21, "larger than 1 MB"),
        ("name: größe".encode("latin-1"), "not YAML in UTF-8"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors_name_the_file_the_key_and_the_fix(text, message, tmp_path):
    with pytest.raises(CissegError, match=r"mine\.yaml") as error:
        from_text(tmp_path, text)
    assert message in str(error.value)


def test_a_later_files_base_does_not_undo_a_benchmark(tmp_path):
    (tmp_path / "mine.yaml").write_text("base: class_inc/lwf\nmodel: deeplabv3")
    config = load_config("class_inc/cil", "benchmarks/bdd_quick", tmp_path / "mine.yaml")
    assert (config.strategies[0].title, config.scenario.datasets[0].domain) == ("LwF", "bdd100k")
    assert (config.model.plugin_name(), config.model.pretrained) == ("deeplabv3", "none")


def test_an_override_replaces_a_sweeps_grid():
    files = ["sweeps/table1", "benchmarks/bdd_kitti_quick"]
    assert len(load_sweep(files)[1]) == 4
    jobs = load_sweep(files, ["model.name=erfnet"])[1]
    assert [job.folder.parent.name for job in jobs] == ["domain_inc-joint", "domain_inc-ft"]


def test_a_method_and_a_benchmark_of_different_settings_are_refused():
    with pytest.raises(CissegError, match="this scenario has only one"):
        load_config("domain_inc/ft", "benchmarks/bdd_quick")
    with pytest.raises(CissegError, match="3 tasks and 2 datasets"):
        load_config("class_inc/ft", "benchmarks/bdd_kitti_quick")
    with pytest.raises(CissegError, match="Did you mean 'class_inc/cil'"):
        load_config("class_inc/cill")


def test_plugins_of_all_three_kinds(data, tmp_path, cli):
    plugins = [
        "scenario.datasets=['plugins:Mine']",
        "strategies=[cil, {name: 'plugins:Confident', weight: 1e-2}]",
    ]
    table = cli(*train_cil(data, tmp_path), *plugins, "model.width=4")
    assert "CIL+Confident" in table
    assert cli("eval", tmp_path, "--recompute") == table
