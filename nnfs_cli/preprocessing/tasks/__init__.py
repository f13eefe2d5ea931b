"""One class for each task."""

from nnfs_cli.metrics.scores import DEVIANCE_METRICS
from nnfs_cli.preprocessing.tasks.base import Task
from nnfs_cli.preprocessing.tasks.classification import Classification
from nnfs_cli.preprocessing.tasks.multilabel import Multilabel
from nnfs_cli.preprocessing.tasks.regression import Regression

# Task inference calls `detect_task` in this order.
TASKS: dict[str, type[Task]] = {
    task.name: task for task in (Classification, Multilabel, Regression)
}
METRICS = {name: metric for task in TASKS.values() for name, metric in task.metrics.items()}
METRICS |= DEVIANCE_METRICS
