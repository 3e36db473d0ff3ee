"""Run folders written from given matrices, without training."""

import json

import numpy as np

from cisseg.results import Results


def write_stored(folder, tasks, matrices, classes, *, domains=("city",), stage=None, **changes):
    """`tasks` maps a name to (classes, domain). `matrices` has {domain: matrix} for each stage.

    `stage(position)` gives further keys of a stage. `changes` go to `scenario`, `settings` or the
    record, whichever they belong to.
    """
    known, subsets, learned = set(), [], []
    background = [changes["background"]] if "background" in changes else []
    for name, (own, _) in tasks.items():
        subsets += [[name, sorted(set(own) - known)]] if set(own) - known else []
        known |= set(own)
        learned.append(sorted([*known, *background]))
    scenario = {
        "classes": list(classes),
        "height": None,
        "tasks": [
            {"name": name, "classes": list(own), "domain": domain, "images": 9}
            for name, (own, domain) in tasks.items()
        ],
        "domains": [{"name": one} if isinstance(one, str) else one for one in domains],
        "subsets": subsets if len(subsets) > 1 else [],
    } | ({"background": background[0]} if background else {})
    changes.pop("background", None)
    settings = {"scenario": scenario, "joint": False, "model": {"name": "erfnet"}}
    settings |= {"train": {"lr": 0.1}, "strategies": []}
    record = {"format": 2, "method": "FT", "seed": 0, "settings": settings, "changed": []}
    record |= {"environments": [{"precision": "fp32", "cisseg": "0.1.0"}], "config": None}
    record["class_distribution"] = {name: [1] * len(classes) for name in tasks}
    for key, value in changes.items():
        is_setting = key in (*settings, "code", "rescaled", "task_recipes")
        (settings if is_setting else record)[key] = value

    stages = []
    for position, by_domain in enumerate(matrices):
        seen = learned[-1 if settings["joint"] else position]
        scores = {
            domain: {
                "all": np.asarray(matrix).tolist(),
                "subsets": {
                    name: np.eye(len(own), dtype=int).tolist()
                    for name, own in scenario["subsets"]
                    if len(own) > 1 and set(own) <= set(seen) and not background
                },
            }
            for domain, matrix in by_domain.items()
        }
        name = "joint" if settings["joint"] else list(tasks)[position]
        costs = {"steps": 10, "kept_step": 10, "seconds": 6, "stored_bytes": 0, "parameters": 1}
        stages.append({"name": name, "learned": seen, "val": scores, "holdout": scores, **costs})
        stages[-1] |= stage(position) if stage else {}
    folder.mkdir(parents=True)
    (folder / "run.json").write_text(json.dumps(record))
    results = {"format": record["format"], "finished": True, "stages": stages}
    (folder / "results.json").write_text(json.dumps(results))
    return Results.load(folder)


def write_long(folder, seed=0):
    """150 classes in 51 tasks. A tenth of the cells hold counts of a real dataset's size."""
    rng = np.random.default_rng(seed)
    tasks = {"S1": (range(100), "ade")} | {f"S{i + 2}": ([100 + i], "ade") for i in range(50)}
    matrices = [
        {"ade": rng.integers(10**5, size=(n, n)) * (rng.random((n, n)) < 0.1 + np.eye(n))}
        for n in range(100, 151)
    ]
    names = [f"class {index}" for index in range(150)]
    return write_stored(folder, tasks, matrices, names, domains=["ade"], seed=seed)
