import sys

from cisseg import progress as module
from cisseg.progress import progress


def test_a_log_gets_a_closing_line_and_no_redrawn_bar(capsys):
    with progress(description="S1", total=500, unit="step", initial=100) as bar:
        for _ in range(400):
            bar.update()
            bar.set_postfix(loss=0.5)
    (line,) = capsys.readouterr().err.split("\n")[:-1]
    assert line.startswith("S1: 100% 500/500")
    assert "loss=0.5" in line
    assert line.isascii()
    assert "\r" not in line


def test_long_work_gets_an_occasional_line(capsys, monkeypatch):
    now = [0]
    monkeypatch.setattr(module.time, "monotonic", lambda: now[0])
    with progress(description="decode", total=600, leave=False) as bar:
        for now[0] in range(600):
            bar.update()
            bar.refresh()
    assert len(capsys.readouterr().err.splitlines()) == 9


def test_brief_and_hidden_work_is_silent(capsys):
    assert list(progress(range(3), "a", leave=False)) == [0, 1, 2]
    assert list(progress(range(3), "b", hidden=True)) == [0, 1, 2]
    assert capsys.readouterr().err == ""


def test_a_terminal_gets_a_bar(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    list(progress(range(3), "a"))
    assert "\ra: 100%|" in capsys.readouterr().err
