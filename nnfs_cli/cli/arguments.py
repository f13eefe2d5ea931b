"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer


def make_argument(metavar: str, help_text: str) -> Any:
    return typer.Argument(metavar=metavar, help=help_text)


def make_option(metavar: str, help_text: str, *flags: str, **keywords: Any) -> Any:
    return typer.Option(*flags, metavar=metavar, help=help_text, **keywords)


ConfigFile = Annotated[Path, make_argument("CONFIG", "A YAML config.")]
Overrides = Annotated[
    list[str] | None,
    make_argument("[KEY=VALUE]...", "Config overrides, such as training.epochs=50"),
]
FileSettings = Annotated[
    list[str] | None,
    make_argument("[KEY=VALUE]...", "Read options for the table, such as dataset.encoding=cp1252"),
]
Run = Annotated[Path, make_argument("RUN", "A run directory from `nnet train`.")]
Out = Annotated[
    Path | None, make_option("DIR", "A new or empty output directory. Default: a new one in runs/.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Threshold = Annotated[
    str | None,
    make_option(
        "GOAL",
        "Decision threshold for two classes: a probability, or a goal (f1, "
        "precision=0.6, recall=0.9 or cost=10) tuned on held-out training rows.",
    ),
]
Cluster = Annotated[
    str | None, make_option("ADDRESS", "Run on this Dask scheduler: tcp://HOST:8786.")
]
