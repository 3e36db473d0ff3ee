"""The commands' arguments and help."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from cisseg.version import __version__


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """The command and its arguments. Exits after help, and on an unknown argument."""
    parser = _parser()
    arguments, rest = parser.parse_known_args(argv)
    # argparse stops collecting positional arguments at the first option.
    takes_more = [name for name in ("overrides", "runs", "images") if hasattr(arguments, name)]
    if rest and (not takes_more or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    for name in takes_more:
        setattr(arguments, name, getattr(arguments, name) + rest)
    return arguments


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="cisseg",
        description="Class- and domain-incremental semantic segmentation.",
        epilog="Start with `cisseg demo`. `cisseg COMMAND --help` shows an example.",
    )
    parser.add_argument("--version", action="version", version=f"cisseg {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, example: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=f"example:\n  cisseg {name} {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )

    demo = command(
        "demo", "compare FT, CIL and joint training on generated streets", "--out runs/demo"
    )
    demo.add_argument(
        "--out", type=_path, default="runs/demo", metavar="DIR", help="default: runs/demo"
    )
    _add_overrides(demo)

    train = command(
        "train",
        "train one run, or resume it",
        "--config class_inc/cil --config benchmarks/bdd_quick --data data seed=1",
    )
    _add_config(train)
    _add_out(train, "the run's folder; default: runs/<configs>/seed<seed>")

    evaluate = command("eval", "print mIoU tables", "runs --format latex --paper")
    _add_runs(evaluate)
    _add_format(evaluate, "text", "markdown", "latex", "csv", "json")
    evaluate.add_argument("--per-class", action="store_true", help="add each class's IoU")
    evaluate.add_argument(
        "--measures", action="store_true", help="add forgetting, transfer and costs"
    )
    evaluate.add_argument("--paper", action="store_true", help="add the published figures")
    rescoring = evaluate.add_mutually_exclusive_group()
    rescoring.add_argument("--recompute", action="store_true", help="score the saved weights again")
    rescoring.add_argument(
        "--on",
        action="append",
        metavar="CONFIG",
        help="score the last weights on this config's datasets; a later one overrides an earlier",
    )
    evaluate.add_argument(
        "--data", metavar="DIR", help="the folder of datasets, for --on, or if the run's has moved"
    )
    _add_device(evaluate)

    split = command(
        "split", "check the data and show each task", "--config class_inc/cil --data data"
    )
    _add_config(split)
    _add_format(split, "text", "json")

    sweep = command(
        "sweep",
        "train methods × seeds × settings, then print the table",
        "--config sweeps/table2 --config benchmarks/bdd_quick 'seeds=[0,1,2]'",
    )
    _add_config(sweep)
    _add_out(sweep, "the folder for its runs; default: runs/<configs>")

    predict = command(
        "predict", "write masks for images", "runs/cil photos --out masks --format color"
    )
    _add_weights(predict)
    predict.add_argument("images", nargs="+", metavar="IMAGE_OR_DIR")
    _add_out(predict, "where to write <name>_<format>.png", required=True)
    _add_format(predict, "overlay", "color", "trainids", "labelids")
    _add_device(predict)

    report = command(
        "report", "write one page of tables, plots and pictures", "runs --out report.html"
    )
    _add_runs(report)
    report.add_argument("--out", type=_path, required=True, metavar="FILE.html")

    export = command(
        "export", "write a run's network for use without cisseg", "runs/cil --out cil.onnx"
    )
    _add_weights(export)
    export.add_argument("--out", type=_path, required=True, metavar="FILE.onnx|FILE.pt2")

    check = command("check", "try this machine's fast path, and print a report", "--device cuda")
    _add_device(check)
    check.add_argument(
        "--small",
        action="store_true",
        help="time the step on small crops, for a card with little memory",
    )
    return parser


def _add_weights(command: argparse.ArgumentParser) -> None:
    command.add_argument("run", type=_path, metavar="RUN", help="a run's folder")
    command.add_argument(
        "--after", metavar="TASK", help="use this task's weights; default: the last"
    )


def _add_config(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--config",
        action="append",
        required=True,
        metavar="FILE",
        help="a YAML file or a shipped config's name; a later one overrides an earlier one",
    )
    command.add_argument(
        "--data", metavar="DIR", help="the folder of datasets; default: $CISSEG_DATA, or ./data"
    )
    _add_overrides(command)


def _add_overrides(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "overrides", nargs="*", default=[], metavar="key=value", help="such as train.lr=1e-4"
    )


def _add_out(command: argparse.ArgumentParser, help: str, required: bool = False) -> None:
    command.add_argument("--out", type=_path, metavar="DIR", help=help, required=required)


def _add_runs(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "runs", nargs="+", metavar="RUN", help="a run's folder, or a folder of runs"
    )
    command.add_argument(
        "--split", choices=["val", "holdout"], default="val", help="tune on holdout; default: val"
    )


def _add_format(command: argparse.ArgumentParser, *formats: str) -> None:
    command.add_argument(
        "--format", choices=formats, default=formats[0], help=f"default: {formats[0]}"
    )


def _add_device(command: argparse.ArgumentParser) -> None:
    command.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
