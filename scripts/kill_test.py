"""Kills a run with SIGKILL at random moments, and checks that its result stays the same."""

import argparse
import collections
import multiprocessing
import os
import random
import sys
import tempfile
import time
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"  # Workers are forked, which OpenMP's threads do not survive.

import torch
import torch._dynamo
import torch.utils.tensorboard

from cisseg import load_config, load_results
from cisseg.demo.streets import write_dataset
from cisseg.experiment import train
from cisseg.runs.load import stored_network

SETTINGS = [
    "strategies=[cil, {name: replay, size: 4}, {name: ewc, lr_scale: 1, freeze_norm: false}]",
    *("model.pretrained=none", "train.epochs=2", "train.batch_size=4", "train.crop=[16,32]"),
    *("train.holdout_every=1", "train.checkpoint_seconds=0", "device=cpu"),
]


def start(folder, data):
    def work():
        os.environ["CISSEG_CACHE"] = str(folder / "cache")
        os.dup2(os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
        train(load_config("class_inc/cil", overrides=SETTINGS), data, folder / "run")

    folder.mkdir(exist_ok=True)
    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    return process


def finish(process, folder):
    process.join()
    if process.exitcode:
        sys.exit((folder / "log").read_text()[-3000:])
    (run,) = load_results(folder / "run")
    weights = [[w.tolist() for w in stored_network(run, i).parameters()] for i in range(3)]
    return [(stage["val"], stage["holdout"], stage["kept_step"]) for stage in run.stages], weights


def being_written(folder, since):
    for place in ("cache/images/*", "cache/first-tasks", "run", "run/weights"):
        for path in folder.glob(f"{place}/.*.partial"):
            try:
                if path.stat().st_mtime >= since:
                    return "cache" if place.startswith("cache") else "checkpoint"
            except FileNotFoundError:
                continue
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng, moments = random.Random(arguments.seed), collections.Counter()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        scratch = Path(scratch)
        write_dataset(scratch / "cityscapes", {"train": 36, "val": 4}, height=32)
        began = time.time()
        undisturbed = start(scratch / "undisturbed", scratch)
        undisturbed.join()
        duration = time.time() - began
        expected, rounds = finish(undisturbed, scratch / "undisturbed"), 0
        while moments.total() < arguments.kills:
            rounds += 1
            folder, ambush = scratch / f"round{rounds}", True
            while True:
                began = time.time()
                process = start(folder, scratch)
                # Writes are brief, so some kills wait for one. A round's first hits the cache.
                deadline = began + rng.uniform(0, duration / 3) * bool(
                    list(folder.glob("cache/images/*"))
                )
                process.join(max(0, deadline - time.time()))
                while ambush and process.is_alive() and not being_written(folder, began):
                    time.sleep(0.0005)
                if not process.is_alive() or moments.total() == arguments.kills:
                    break
                process.kill()
                process.join()
                moments[being_written(folder, began) or "other"] += 1
                ambush = rng.random() < 0.5
            if finish(process, folder) != expected:
                sys.exit(f"Round {rounds} ended with other weights or scores.")
    print(f"{rounds} runs ended identically after {moments.total()} kills, during: {dict(moments)}")


if __name__ == "__main__":
    main()
