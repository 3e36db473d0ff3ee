"""Times cisseg beside its baselines in one run, on generated PNGs. See docs/speed.md."""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.steps import Steps
from benchmarks.traffic import Traffic
from benchmarks.waits import Waits

from cisseg.errors import CissegError
from cisseg.results.formats import TABLE_FORMATS
from cisseg.results.table import Table


def table(bench):
    columns = [("", name) for name in ("Work", "Ours", "Baseline", "Baseline / ours", "Against")]
    facts = bench.hardware.describe()
    title = f"cisseg {facts['cisseg']} and torch {facts['torch']}, on {bench.hardware}"
    rows = []
    for row in bench.rows:
        form = "{:.0f}" if row["unit"] == "nodes" else "{:.2f} " + row["unit"]
        amounts = [row[key] and form.format(row[key]) for key in ("ours", "baseline")]
        speedup = row["speedup"] and f"{row['speedup']:.2f}×"
        rows.append([row["name"], *amounts, speedup, row["against"]])
    return Table(title, columns, rows, bench.notes)


def parse():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--long", action="store_true", help="add epochs, other methods and shapes")
    parser.add_argument("--waits", action="store_true", help="add starting, sweeps and predicting")
    parser.add_argument("--traffic", action="store_true", help="count bytes and nodes; no timing")
    parser.add_argument("--small", action="store_true", help="tiny sizes, only to try this script")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", choices=["auto", "bf16", "fp32"], default="auto")
    parser.add_argument("--format", choices=["text", "markdown", "json"], default="text")
    return parser.parse_args()


def count(bench, arguments):
    traffic = Traffic(bench)
    traffic.default_rows()
    if arguments.long:
        traffic.long_rows()


def time(bench, arguments):
    steps = Steps(bench)
    steps.default_rows()
    if arguments.long:
        steps.long_rows()
    if arguments.waits:
        Waits(bench, steps.folder).rows()


def main():
    arguments = parse()
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(
            CISSEG_CACHE=f"{folder}/cache",
            TORCHINDUCTOR_CACHE_DIR=f"{folder}/inductor",
            TRITON_CACHE_DIR=f"{folder}/triton",
        )
        bench = Bench(Path(folder), arguments.device, arguments.precision, arguments.small)
        (count if arguments.traffic else time)(bench, arguments)
    if arguments.format == "json":
        print(json.dumps(bench.rows, indent=1))
        print(*bench.notes, sep="\n", file=sys.stderr)
    else:
        print(TABLE_FORMATS[arguments.format](table(bench)))


if __name__ == "__main__":
    try:
        main()
    except CissegError as error:
        sys.exit(f"error: {error}")
