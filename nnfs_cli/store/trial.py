"""The result of one trial of a sweep."""

from dataclasses import dataclass, field
from typing import Any, Literal

from nnfs_cli.metrics.scores import Scores


@dataclass(frozen=True)
class Trial:
    number: int  # 1-based
    values: dict[str, Any]
    status: Literal["done", "diverged", "failed"]
    scores: Scores = field(default_factory=dict)  # on validation rows
    rows_digest: str | None = None  # digest of the validation rows
    seconds: float | None = None
    message: str | None = None  # the error, if the trial diverged or failed
