"""What `help()` shows of the public API."""

import ast
import inspect
import pydoc
import re
import sys
from functools import cached_property
from importlib import import_module

import pytest

import cisseg
from cisseg import Recipe
from cisseg.export import export_model
from cisseg.models import Timm
from cisseg.predict import TrainedModel
from cisseg.report import plots
from cisseg.report.page import write_report
from cisseg.settings import Settings, describe_settings
from cisseg.strategies import EWC, Strategy

PACKAGES = ["config", "data", "losses", "models", "results", "strategies", "sweep"]


def public_api():
    found = [export_model, write_report, TrainedModel]
    found += [f for _, f in inspect.getmembers(plots) if inspect.getmodule(f) is plots]
    for module in (cisseg, *(import_module(f"cisseg.{name}") for name in PACKAGES)):
        found += [getattr(module, name) for name in module.__all__]
    found = [item for item in found if inspect.isfunction(item) or inspect.isclass(item)]
    return {item.__name__: item for item in found if not item.__name__.startswith("_")}


API = public_api()


def written(item):
    """The docstring in its source: dataclasses and named tuples make one up."""
    return ast.get_docstring(ast.parse(inspect.getsource(item)).body[0]) or ""


def shown(item):
    return " ".join(pydoc.plain(pydoc.render_doc(item)).replace("|", " ").split())


def test_everything_public_has_a_docstring():
    missing = [name for name, item in API.items() if not written(item)]
    for name, kind in API.items():
        for member, value in vars(kind).items() if inspect.isclass(kind) else ():
            kinds = (classmethod, staticmethod, property, cached_property)
            is_method = inspect.isfunction(value) or isinstance(value, kinds)
            if is_method and not member.startswith("_"):
                owners = [base for base in kind.__mro__ if member in vars(base)]
                if not any(vars(base)[member].__doc__ for base in owners):
                    missing.append(f"{name}.{member}")
    assert missing == []


def test_functions_and_constructors_explain_each_argument():
    unexplained = []
    for name, item in API.items():
        if inspect.isfunction(item) or "def __init__" in inspect.getsource(item):
            for argument in inspect.signature(item).parameters:
                if not re.search(rf"`{argument}`|^ +{argument}:", written(item), re.MULTILINE):
                    unexplained.append(f"{name}({argument})")
    assert unexplained == []


def test_every_setting_has_a_meaning():
    kinds = [item for item in API.values() if inspect.isclass(item) and issubclass(item, Settings)]
    settings = [(kind, setting) for kind in kinds for setting in describe_settings(kind)]
    assert len(settings) > 100
    assert [(kind, setting.key) for kind, setting in settings if not setting.meaning] == []


def test_each_method_names_its_paper_or_says_that_it_is_ours():
    source = re.compile(r"(et al\.|and \w+) (19|20)\d\d|(cisseg's|our) own")
    texts = {name: " ".join(written(kind).split()) for name, kind in Strategy.builtins().items()}
    assert [name for name, text in texts.items() if not source.search(text)] == []


def test_help_shows_settings_with_defaults_and_meanings():
    assert "lr (default 0.0004): The learning rate at the start of each task." in shown(Recipe)
    assert "flip (default true): Mirror half of the samples." in shown(Recipe(epochs=1))
    assert "lr_scale: Multiplies the learning rate after the first task." in shown(EWC)
    assert "encoder (default resnet18.a1_in1k): timm's name" in shown(Timm)
    assert "see methods (docs/methods.md)." in shown(Timm)


PLUGIN = '''
from pathlib import Path
from cisseg.strategies import LwF

class Mine(LwF):
    """Does my thing."""

    folder: Path = Path("here")
    """Where it looks."""
    count: int
    weight = 7
'''


def test_help_shows_a_plugins_settings_and_reads_its_source_only_then(tmp_path, monkeypatch):
    (tmp_path / "documented.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(inspect, "getsource", lambda kind: pytest.fail(f"{kind} was read"))
        mine = import_module("documented").Mine
        assert mine(count=1).weight == 7
    lines = [line.strip() for line in mine.__doc__.splitlines()]
    del sys.modules["documented"]
    assert lines[:3] == ["Does my thing.", "", "Settings:"]
    assert lines[3].startswith("weight (default 7): ")
    assert lines[-2:] == ['folder (default "here"): Where it looks.', "count (required)"]


def test_a_class_without_source_still_lists_its_settings():
    scope = {"__name__": "__main__"}
    exec(PLUGIN, scope)
    assert '\n    folder (default "here")\n    count (required)' in scope["Mine"].__doc__
