"""Which validation images score a task: its dataset's, or those with its own prefixes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cisseg.data.description import ScenarioDescription
from cisseg.data.split import Split
from cisseg.data.splitter import TaskPlan
from cisseg.errors import CissegError, some


class Domain(NamedTuple):
    """Some `rows` of a validation `split`, which tables show as `name`."""

    name: str
    split: Split
    rows: Sequence[int]


def task_domains(plan: ScenarioDescription, val: Mapping[str, Split]) -> list[Domain]:
    """Each task's domain. `val` holds each dataset's validation split under its title."""
    tasks = plan.named_tasks()
    cutting = [task for task in tasks if _cuts_a_domain(task, plan, val)]
    domains: list[Domain] = []
    for task in tasks:
        split = val[str(task.dataset)]
        if task in cutting:
            domain = Domain(str(task.name), split, _prefixed(split, task))
        else:
            siblings = [other for other in cutting if other.dataset == task.dataset]
            taken = {row for other in siblings for row in _prefixed(split, other)}
            # Under the other rules, this task also trains on its siblings' frames.
            shared = plan.split != "exclusive"
            rows = [row for row in range(len(split.ids)) if shared or row not in taken]
            domain = Domain(str(task.dataset), split, rows)
        if not domain.rows:
            wanted = f"start with {some(task.prefixes)}" if task.prefixes else "no other task takes"
            raise CissegError(
                f"Task {task.name} is a domain of its own, but {split.name} has no images to score "
                f"it on: its ids look like '{split.ids[0]}'. Add validation images whose ids "
                f"{wanted}. Or select frames with `images`, to score all tasks on the whole split."
            )
        if any(other.name == domain.name and other != domain for other in domains):
            raise CissegError(f"Two domains are named '{domain.name}'. Give the task another name.")
        domains.append(domain)
    return domains


def _cuts_a_domain(task: TaskPlan, plan: ScenarioDescription, val: Mapping[str, Split]) -> bool:
    """Prefixes that only share frames among tasks with classes of their own make no domain."""
    if not task.prefixes:
        return False
    split, classes = val[str(task.dataset)], set(plan.task_classes(task))
    for other in plan.named_tasks():
        same_images = val[str(other.dataset)].fingerprint == split.fingerprint
        if other != task and same_images and classes & set(plan.task_classes(other)):
            return True
    # A named part of a dataset is a domain even alone, so that others can be appended to it.
    is_part = 0 < len(_prefixed(split, task)) < len(split.ids)
    return task.classes is None and task.name != task.dataset and is_part


def _prefixed(split: Split, task: TaskPlan) -> list[int]:
    return [row for row, id in enumerate(split.ids) if id.startswith(tuple(task.prefixes or ()))]
