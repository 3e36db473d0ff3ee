"""Puts published figures beside the runs of the same protocol, for `eval --paper`."""

from typing import NamedTuple

from cisseg.results import published_figures as figures
from cisseg.results.columns import score_columns
from cisseg.results.grouping import Row
from cisseg.results.naming import split_rule
from cisseg.results.scores import ALL, Scores

_DATASET_NAMES = {"voc": "Pascal VOC", "ade20k": "ADE20K"}
_MODEL_NAMES = {"erfnet": "ERFNet", "deeplabv3": "DeepLabV3"}


class Published(NamedTuple):
    """One method's published figures."""

    method: str
    scores: dict[tuple[int, str], float]
    """By our table's columns: the task's position, and what is scored."""
    data: str
    """What the authors trained and scored on."""
    description: str
    """Their paper, data and model."""
    is_same_data: bool = True

    @property
    def label(self) -> str:
        """Its row's name."""
        return f"{self.method} (paper)" + ("" if self.is_same_data else f" on {self.data}")


def published(rows: list[Row]) -> dict[int, Published]:
    """By the position of the row that they follow. Each set of figures comes once."""
    runs = [run for row in rows for run in row.runs]
    datasets, found = _datasets(runs), {}
    for number, row in enumerate(rows):
        if row.first.background is not None:
            own = _field(row.first, datasets, split_rule(runs))
        elif row.first.subsets:
            own = _class_incremental(row.first, datasets)
        else:
            own = _domain_incremental(row.first, datasets)
        if own and own.scores:
            found[own.method, own.description] = number, own
    return dict(sorted(found.values(), key=lambda entry: entry[0]))


def _datasets(runs: list[Scores]) -> list[str]:
    """The name of each domain's dataset, which a `title` may hide."""
    names = {
        dataset["title"]: dataset["name"]
        for run in runs
        if (config := run.record.get("config"))
        for dataset in config["scenario"]["datasets"]
    }
    # A folder's title is all that says what it holds.
    known = {title: name for title, name in names.items() if name != "folder"}
    return [known.get(domain, domain).lower() for domain in runs[0].domains]


def _class_incremental(run: Scores, datasets: list[str]) -> Published | None:
    model = run.settings["model"]["name"]
    scores = figures.KALB_CLASS_INCREMENTAL.get((run.method, model))
    subsets = [{run.classes[index] for index in classes} for classes in run.subsets.values()]
    is_protocol = subsets == figures.KALB_SUBSETS and len(run.scenario["tasks"]) == len(subsets)
    if not (scores and is_protocol and len(datasets) == 1):
        return None
    cells = zip(score_columns(run), scores, strict=True)
    return Published(
        run.method,
        {(column.after, column.on): score for column, score in cells if score is not None},
        "Cityscapes",
        f"{figures.KALB}, with {_MODEL_NAMES[model]} on full-size Cityscapes",
        is_same_data=datasets == ["cityscapes"],
    )


def _domain_incremental(run: Scores, datasets: list[str]) -> Published | None:
    model = run.settings["model"]["name"]
    scores = figures.KALB_DOMAIN_INCREMENTAL.get((run.method, model))
    if not (scores and len(set(datasets)) == len(datasets) == len(run.scenario["tasks"]) == 2):
        return None
    bdd100k, cityscapes, mean = scores
    by_dataset = {"bdd100k": bdd100k, "cityscapes": cityscapes}
    cells = {own: by_dataset.get(name) for own, name in zip(run.domains, datasets, strict=True)}
    cells[ALL] = mean if set(datasets) == set(by_dataset) else None
    order = [datasets[run.domains.index(task["domain"])] for task in run.scenario["tasks"]]
    data = "BDD100K → Cityscapes"
    is_corrected = run.method == "LwF" and cells[ALL] is not None
    slip = "; the mean is corrected from the printed 44.0" if is_corrected else ""
    return Published(
        run.method,
        {(1, on): score for on, score in cells.items() if score is not None},
        data,
        f"{figures.KALB}, with {_MODEL_NAMES[model]} on full-size {data}{slip}",
        is_same_data=order == list(by_dataset),
    )


def _field(run: Scores, datasets: list[str], rule: str | None) -> Published | None:
    if run.method not in figures.FIELD or rule != "overlapped":
        return None
    source, has_background, scores = figures.FIELD[run.method]
    tasks = [task["classes"] for task in run.scenario["tasks"]]
    in_order = [index for classes in tasks for index in classes] == list(range(1, len(run.classes)))
    for ((name, title), sizes), score in zip(figures.FIELD_PROTOCOLS.items(), scores, strict=True):
        if datasets == [name] and in_order and list(map(len, tasks)) == sizes and score is not None:
            data = f"{_DATASET_NAMES[name]} {title} overlapped"
            mean = f"{'with' if has_background else 'without'} the background in the mean"
            description = f"{source}, with DeepLabV3 on ResNet-101 on {data}, {mean}"
            return Published(run.method, {(len(tasks) - 1, ALL): score}, data, description)
    return None
