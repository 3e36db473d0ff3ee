"""What a table's reader must know, and its numbers do not say."""

from cisseg.errors import some
from cisseg.results.columns import Column
from cisseg.results.grouping import Row
from cisseg.results.measures import kept_steps
from cisseg.results.scores import Scores


def column_notes(columns: list[Column], run: Scores) -> list[str]:
    """How the scores in `columns` are defined, for the scenario of `run`."""
    notes = []
    if run.is_scored_elsewhere:
        notes.append(
            "Scored on other data than the run's own, with its last weights. Classes are matched "
            "by name; only those that the run has learned are scored."
        )
    if given := dict.fromkeys(column.on for column in columns if column.uses_task_identity(run)):
        notes.append(
            f"{', '.join(given)} use the task's identity: only that task's classes compete. "
            "In 'all', all classes do."
        )
    if columns[0].classes and run.background is not None:
        notes.append(
            "Old: the background and the first task's classes. New: the rest. Avg: the mean of "
            "'all' over the tasks. All classes compete; those without ground truth are left out."
        )
    elif columns[0].classes:
        notes.append("Old: the first task's classes. New: the rest. All classes compete.")
    for domain, classes in run.domain_classes.items():
        if len(classes) < len(run.classes):
            notes.append(f"{domain} is scored on the {len(classes)} classes that it labels.")
    return notes


def row_notes(rows: list[Row]) -> list[str]:
    """What the rows' names do not say."""
    notes = []
    if any(len(row.runs) > 1 for row in rows):
        notes.append("Mean ± sample standard deviation over seeds.")
    if twins := [twin.path or twin.method for row in rows for twin in row.twins]:
        notes.append(f"Not counted, as another run has the same settings and seed: {some(twins)}.")
    if stops := early_stops(rows):
        notes.append(f"Kept: the steps behind the weights that were kept. {some(stops, 6)}.")
    return notes + _changed_settings(rows) + _edited_code(rows) + _scale(rows) + _environments(rows)


def early_stops(rows: list[Row]) -> list[str]:
    """A phrase for each task whose weights are not those of its last step."""
    return [
        f"{row.label}{f' at seed {run.seed}' * (len(row.runs) > 1)} kept step {kept} of "
        f"{stage['steps']} in {stage['name']}"
        for row in rows
        for run in row.runs
        for stage, kept in zip(run.packed_stages, kept_steps(run), strict=True)
        if kept != stage["steps"]
    ]


def _changed_settings(rows: list[Row]) -> list[str]:
    changed = [
        f"{row.label}: {', '.join(settings)}"
        for row in rows
        if (settings := [s for s in row.first.record["changed"] if s not in row.distinctions])
    ]
    note = f"Settings other than the strategies' defaults. {'; '.join(changed)}."
    return [note] if changed else []


def _edited_code(rows: list[Row]) -> list[str]:
    versions: dict[str, set[str | None]] = {}
    for row in rows:
        for plugin in (row.settings["model"], *row.settings["strategies"]):
            code = row.settings.get("code", {}).get(plugin["name"])
            versions.setdefault(plugin["name"], set()).add(code)
    return [
        f"{name}: the plug-in's code {'may have been' if len(codes - {None}) == 1 else 'was'} "
        "edited between these runs. Rows with different code are not averaged."
        for name, codes in versions.items()
        if len(codes) > 1
    ]


def _scale(rows: list[Row]) -> list[str]:
    rescaled = {bool(row.settings.get("rescaled")) for row in rows}
    how = "resized to a scale that training saw, and compared with labels at their own size."
    if rescaled == {True, False}:
        return [f"Rows differ in how they are scored. Where rescaled, images are {how}"]
    return [f"Images are rescaled: {how}"] if True in rescaled else []


def _environments(rows: list[Row]) -> list[str]:
    notes = []
    environments = [used for row in rows for run in row.runs for used in run.record["environments"]]
    for key, name in (("precision", "precisions"), ("cisseg", "versions of cisseg")):
        if len(values := sorted({used[key] for used in environments})) > 1:
            notes.append(f"These runs used different {name}: {', '.join(values)}.")
    return notes
