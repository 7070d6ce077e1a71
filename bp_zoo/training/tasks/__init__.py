"""Tasks: what a training step computes from a micro-batch, up to the loss."""

from bp_zoo.training.tasks.base import Task, TaskOutput
from bp_zoo.training.tasks.classification import Classification
from bp_zoo.training.tasks.distillation import Distillation
from bp_zoo.training.tasks.mining import AttentionMining
from bp_zoo.training.tasks.repulsion import Repulsion
from bp_zoo.utils.errors import ZooError

__all__ = ["TASKS", "Task", "TaskOutput", "find_task"]

TASKS: dict[str, type[Task]] = {  # by the recipe's `task`
    "classification": Classification,
    "gain": AttentionMining,
    "repulsive": Repulsion,
    "distillation": Distillation,
}


def find_task(name: str) -> type[Task]:
    if name not in TASKS:
        raise ZooError(f"there is no task {name!r}; choose from {', '.join(TASKS)}")
    return TASKS[name]
