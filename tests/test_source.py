"""The digest of a plug-in's code follows what it does, and nothing else."""

import importlib
import os
import sys

import pytest
from helpers import run_python

from cisseg.source import source_digest

PLUGIN = '''
import functools
import itertools
import logging
from dataclasses import dataclass

import torch
from torch.nn.functional import relu as activation

import own_tools
from cisseg.strategies import CIL

FACTOR = 2
WEIGHTS = {"road": 1.5}
TABLE = torch.tensor([1.0, 2.0])
LOSS = torch.nn.CrossEntropyLoss(label_smoothing=0.1)
CALLS = 0
SEEN = []
TALLY = {"steps": 0}
LOG = {"all": [0]}
LAST = [0]
TICKS = itertools.count()
log = logging.getLogger(__name__)


@functools.cache
def helper(x, power=3):
    return x**power if x in {"a", "b", "c"} else helper(FACTOR)


@dataclass
class Part:
    width: int = 8

    def __call__(self):
        return self.width + 11


class Head(torch.nn.Linear):
    pass


HEAD = Head(31, 2)


class Base(CIL):
    @property
    def title(self):
        return "Base"


class Unrelated:
    def method(self):
        return 17


class Mine(Base):
    """Its docstring."""

    made = 0

    @torch.no_grad()
    def losses(self, step):
        from own_late import late

        scale = lambda x: x * 13
        parts = [helper(1), Part()(), WEIGHTS["road"], TABLE, LOSS, own_tools.used(), late()]
        parts.append(HEAD)
        return {"mine": activation(scale(parts))}

    def count(self):
        global CALLS
        CALLS += 1
        SEEN.append(next(TICKS))
        TALLY["steps"] += 1
        LOG["all"].append(1)
        last = LAST
        last[0] = CALLS
        type(self).made += 1
        log.debug("counted")
'''
TOOLS = "LIMIT = 19\ndef used():\n    return LIMIT\ndef unused():\n    return 23\n"
LATE = "def late():\n    return 29\n"

EDITS = [
    ("FACTOR = 2", "FACTOR = 3"),
    ("1.5", "2.5"),
    ("[1.0, 2.0]", "[1.0, 3.0]"),
    ("smoothing=0.1", "smoothing=0.2"),
    ("Head(31", "Head(32"),
    ("power=3", "power=4"),
    ("x**power", "x*power"),
    ("int = 8", "int = 9"),
    ("+ 11", "+ 12"),
    ('"Base"', '"Other"'),
    ("x * 13", "x * 14"),
    ("relu as", "gelu as"),
    ("    @torch.no_grad()\n", ""),
    ("LIMIT = 19", "LIMIT = 20"),
    ("return 29", "return 30"),
]
NO_EDITS = [
    ("Its docstring.", "Another."),
    ("step):\n", 'step):\n        """New."""\n        # A comment.\n'),
    ("[helper(1), Part()(),", "[\n helper(1),\n\n Part( )(),"),
    ("import functools", "\n\n\nimport functools"),
    ("return 17", "return 18"),
    ("return 23", "return 24"),
]


@pytest.fixture(params=["file", "exec"])
def load(request, tmp_path, monkeypatch):
    """Defines the plug-in anew, in another folder, with one piece of text replaced."""

    def forget():
        for name in ("own_plugin", "own_tools", "own_late"):
            sys.modules.pop(name, None)

    def load(old="", new=""):
        assert old in PLUGIN + TOOLS + LATE
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        folder.mkdir()
        for name, text in (("plugin", PLUGIN), ("tools", TOOLS), ("late", LATE)):
            (folder / f"own_{name}.py").write_text(text.replace(old, new))
        monkeypatch.syspath_prepend(folder)
        forget()
        if request.param == "file":
            return importlib.import_module("own_plugin").Mine
        scope = {}
        exec(PLUGIN.replace(old, new), scope)
        return scope["Mine"]

    yield load
    forget()


def test_every_edit_of_code_that_the_class_reaches_changes_it(load):
    digests = {"none": source_digest(load())}
    for edit in EDITS:
        digest = source_digest(load(*edit))
        assert digest not in digests.values(), edit
        digests[edit] = digest


def test_comments_layout_place_and_unrelated_code_do_not(load):
    original = source_digest(load())
    for edit in NO_EDITS:
        assert source_digest(load(*edit)) == original, edit


def test_running_does_not_and_nor_does_editing_the_file_after_import(load, tmp_path):
    kind = load()
    before = source_digest(kind)
    kind().count()
    (tmp_path / "0/own_plugin.py").write_text(PLUGIN.replace("x * 13", "x * 14"))
    assert source_digest(kind) == before


def test_old_code_never_gets_the_digest_of_its_edited_file(load, tmp_path):
    kind = load("x * 13", "x * 15")
    (tmp_path / "0/own_plugin.py").write_text(PLUGIN)
    assert source_digest(kind) != source_digest(load())


def test_a_notebook_may_change_what_the_class_names(load):
    kind = load()
    scope, digests = kind.count.__globals__, [source_digest(kind)]
    for cell in ("FACTOR = 5", "WEIGHTS['road'] = 7", "def helper(x): return x"):
        exec(cell, scope)
        digests.append(source_digest(kind))
    assert len(set(digests)) == 4


def test_a_class_within_a_function_counts_what_it_closes_over():
    def make(factor):
        seen = []

        class Local:
            def method(self):
                seen.append(factor)

        return Local

    kind = make(1)
    before = source_digest(kind)
    kind().method()
    assert source_digest(kind) == before == source_digest(make(1)) != source_digest(make(2))


def test_every_process_gets_the_same_digest_without_torch():
    code = (
        "import sys; from cisseg.source import source_digest\n"
        "NAMES = {'a', 'b', 'c', 'd'}\n"
        "class A:\n    def f(self, x): return x in {'e', 'f', 'g'} or NAMES\n"
        "print(source_digest(A), 'torch' in sys.modules)"
    )
    first, second = (
        run_python("-c", code, env=os.environ | {"PYTHONHASHSEED": seed}).stdout for seed in "12"
    )
    assert first == second
    assert first.endswith("False\n")
