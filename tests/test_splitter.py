import csv
import hashlib
import json

import numpy as np
import pytest

from cisseg import load_config
from cisseg.classes import CITYSCAPES_CLASSES
from cisseg.data import TaskPlan, split_frames
from cisseg.errors import CissegError

ABC = ("a", "b", "c")


def fingerprint(ids):
    return hashlib.sha256("\n".join(sorted(ids)).encode()).hexdigest()


def split(ids, counts, tasks, **options):
    shares = split_frames(ids, np.array(counts), ABC, [TaskPlan(**t) for t in tasks], **options)
    return [sorted(ids[row] for row in rows) for rows in shares]


@pytest.fixture(scope="module")
def cityscapes(real):
    folder = real("cityscapes-facts") / "cityscapes-facts"
    _, *rows = csv.reader((folder / "train-pixels.csv").read_text().splitlines())
    ids, counts = [row[0] for row in rows], np.array([row[1:] for row in rows], dtype=np.int64)

    def shares(*configs, overrides=()):
        plan = load_config("class_inc/cil", *configs, overrides=overrides).scenario
        found = split_frames(ids, counts, CITYSCAPES_CLASSES, plan.tasks, plan.split, root=folder)
        return [[ids[row] for row in rows] for rows in found]

    return shares


@pytest.mark.real_data
def test_the_papers_split(cityscapes):
    s1, s2, s3 = cityscapes()
    assert [len(s1), len(s2), len(s3)] == [992, 991, 992]
    assert len({*s1, *s2, *s3}) == 2975
    assert fingerprint(s2) == "26cdfb77ae7b8050c4e49f50a16a42aed7183e69c851f5cbae0d3ba0c90fdf75"


@pytest.mark.real_data
def test_the_authors_lists(cityscapes):
    lists = [f"scenario.tasks.{i}.images=Cityscapes_Disjoint_S{i + 1}.json" for i in range(3)]
    s1, _, s3 = cityscapes(overrides=lists)
    assert fingerprint(s1) == "0c394b33dfff4f26adbfaf7e6466ae29043cb7befdb7ec453c60a70efea709c5"
    assert fingerprint(s3) == "169aa777def2e0ddb81b69d6b4aa56159acefcce147286f7c157b85f7bf1bf70"


@pytest.mark.real_data
def test_other_protocols_leave_no_task_empty(cityscapes):
    cities = {id.split("_")[0] for ids in cityscapes("protocols/klingner") for id in ids}
    assert len(cities) == 17
    assert "erfurt" not in cities
    for name in ("14-1_overlapped", "14-1_disjoint", "10-1_overlapped", "10-1_disjoint"):
        sizes = [len(ids) for ids in cityscapes(f"protocols/{name}")]
        print(name, sizes)
        assert min(sizes) > 1


@pytest.mark.real_data
def test_the_same_rule_on_bdd100k(real, cli):
    configs = ["--config", "class_inc/cil", "--config", "benchmarks/bdd_quick"]
    listing = json.loads(
        cli("split", *configs, "--data", real("bdd100k-small"), "--format", "json")
    )
    assert [len(listing[name]["images"]) for name in ("S1", "S2", "S3")] == [2016, 2967, 2017]


@pytest.mark.parametrize("seed", range(10))
def test_exclusive_shares_partition_the_frames_in_any_order(seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(2, size=(rng.integers(20, 60), 3))
    ids = [f"frame{n}" for n in range(len(counts))]
    tasks = [{}, {"containing": ["b"]}, {}]
    first, second, third = split(ids, counts, tasks)
    assert sorted(first + second + third) == sorted(ids)
    assert second == sorted(id for id, row in zip(ids, counts, strict=True) if row[1])
    assert len(third) - len(first) in (0, 1)
    order = rng.permutation(len(ids))
    assert split([ids[i] for i in order], counts[order], tasks) == [first, second, third]
    assert split(ids, counts, tasks, seed=1) != [first, second, third]


def test_overlapped_and_disjoint():
    ids, counts = ["a", "ab", "b", "bc"], [[1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 1, 1]]
    tasks = [{"classes": [name]} for name in ABC]
    assert split(ids, counts, tasks, rule="overlapped") == [["a", "ab"], ["ab", "b", "bc"], ["bc"]]
    assert split(ids, counts, tasks, rule="disjoint") == [["a"], ["ab", "b"], ["bc"]]


def test_lists_and_prefixes_are_checked(tmp_path):
    ids, counts = ["ulm_1", "ulm_2", "jena_1"], np.ones((3, 3))
    (tmp_path / "ids.txt").write_bytes(b"\xef\xbb\xbfulm_2 \r\n\r\njena_1\r\n")
    listed = {"images": tmp_path / "ids.txt"}
    assert split(ids, counts, [{}, listed]) == [["ulm_1"], ["jena_1", "ulm_2"]]
    with pytest.raises(CissegError, match="already has: ulm_2"):
        split(ids, counts, [{"prefixes": ["ulm"]}, listed])
    with pytest.raises(CissegError, match="starts with 'bonn'"):
        split(ids, counts, [{"prefixes": ["bonn"]}, {}])
    with pytest.raises(CissegError, match="lacks: jena_1"):
        split(ids[:2], counts[:2], [listed, {}])
