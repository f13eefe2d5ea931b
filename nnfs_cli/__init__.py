"""nnet: neural networks with hand-written derivatives.

Everything public in `nnfs_cli.nn` can be imported from here, and so can `load`, `Predictor`,
`trace_step` and the scikit-learn estimators. All are imported on first use, for fast start-up.
"""

import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nnfs_cli.interop.estimators import NNetClassifier as NNetClassifier
    from nnfs_cli.interop.estimators import NNetRegressor as NNetRegressor
    from nnfs_cli.nn import *  # noqa: F403
    from nnfs_cli.pipeline.predictor import Predictor as Predictor
    from nnfs_cli.reports.trace import format_trace as format_trace
    from nnfs_cli.store import load as load
    from nnfs_cli.training.trace import Trace as Trace
    from nnfs_cli.training.trace import trace_step as trace_step

__version__ = "0.1.0"

_MODULE_BY_NAME = {
    "load": "nnfs_cli.store",
    "Predictor": "nnfs_cli.pipeline.predictor",
    "Trace": "nnfs_cli.training.trace",
    "trace_step": "nnfs_cli.training.trace",
    "format_trace": "nnfs_cli.reports.trace",
    "NNetClassifier": "nnfs_cli.interop.estimators",
    "NNetRegressor": "nnfs_cli.interop.estimators",
}


def _list_exports() -> list[str]:
    return [*dir(importlib.import_module("nnfs_cli.nn")), *_MODULE_BY_NAME]


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return _list_exports()
    if name[:1].isalpha() and importlib.util.find_spec(f"{__name__}.{name}"):
        return importlib.import_module(f"{__name__}.{name}")  # without importing `nn` first
    if name in _MODULE_BY_NAME or (not name.startswith("_") and name in _list_exports()):
        return getattr(importlib.import_module(_MODULE_BY_NAME.get(name, "nnfs_cli.nn")), name)
    if fix := importlib.import_module("nnfs_cli.utils.nnfs_book_aliases").CLASSES.get(name):
        # `from nnfs_cli import ...` would drop the message of an AttributeError.
        raise ImportError(
            f"{name} is a name from the NNFS book that nnfs_cli does not export. {fix}"
        )
    raise AttributeError(f"module 'nnfs_cli' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*_list_exports(), "__version__"]
