"""The `sweep` section of a config."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Field, Tag

from nnfs_cli.data.settings import MetricName
from nnfs_cli.utils.components import Count, Real, settings

MAX_TRIALS = 100_000
DEFAULT_TRIALS = 40


@settings
class Range:
    """An inclusive range of values for a swept key."""

    low: Real
    """The minimum value."""
    high: Real
    """The maximum value."""
    log: bool = False
    """Sample log-uniformly, as for a learning rate."""
    integer: bool = False
    """Sample integers only."""

    def __post_init__(self) -> None:
        if self.low >= self.high:
            raise ValueError(f"`low` is {self.low:g}, but must be below `high`, {self.high:g}")
        if self.log and self.low <= 0:
            raise ValueError(f"`low` is {self.low:g}, but must be above 0 on a log scale")
        if self.integer and (self.low % 1 or self.high % 1):
            raise ValueError(
                f"`integer: true` requires integer bounds, got low={self.low}, high={self.high}"
            )


def _parse_nulls(values: Any) -> Any:
    """Convert `null` in `values` to None. `YamlReader` parses `null` as a string inside lists."""
    if not isinstance(values, list):
        return values
    return [None if value in ("null", "~") else value for value in values]


Choices = Annotated[list[Any], Field(min_length=1), BeforeValidator(_parse_nulls)]
Values = Annotated[
    Annotated[Choices, Tag("list")] | Annotated[Range, Tag("range")],
    Discriminator(lambda values: "range" if isinstance(values, dict | Range) else "list"),
]


@settings
class Sweep:
    """The hyperparameter search of `nnet sweep`. Other commands ignore this section."""

    parameters: dict[str, Values]
    """Dotted keys, each with a list of values or a range."""
    search: Literal["grid", "random", "tpe"] | None = None
    """Default: `grid`, or `tpe` if there is a range. `random` and `tpe` use the `sweep` extra."""
    trials: Annotated[Count, Field(le=MAX_TRIALS)] | None = None
    """The number of trials for `random` and `tpe`. Default: 40."""
    metric: MetricName | None = None
    """The validation score that ranks trials. Default: `log_loss`, or `rmse` for regression."""
    parallel: Count = 4
    """The maximum number of concurrent `tpe` trials. Trial n uses results up to n - `parallel`."""

    def __post_init__(self) -> None:
        if not self.parameters:
            raise ValueError("`parameters` is empty. Add a key, such as optimizer.learning_rate")
        if self.method != "grid":
            return
        if self.trials:
            raise ValueError(
                f"`trials: {self.trials}` is invalid for a grid search. Remove `trials`, or set "
                "`search: random`"
            )
        for name, values in self.parameters.items():
            if isinstance(values, Range) and not values.integer:
                raise ValueError(
                    f"a grid search requires a list of values for {name}, got a continuous range "
                    f"from {values.low:g} to {values.high:g}"
                )
        if self.size > MAX_TRIALS:
            raise ValueError(
                f"the grid of `parameters` has {self.size:,} trials, above the limit of "
                f"{MAX_TRIALS:,}. Set `search: random`"
            )

    @property
    def method(self) -> str:
        has_range = any(isinstance(values, Range) for values in self.parameters.values())
        return self.search or ("tpe" if has_range else "grid")

    @property
    def axes(self) -> dict[str, Sequence[Any]]:
        """The values of each key in a grid."""
        return {
            name: range(int(v.low), int(v.high) + 1) if isinstance(v, Range) else v
            for name, v in self.parameters.items()
        }

    @property
    def size(self) -> int:
        """The number of trials."""
        if self.method != "grid":
            return self.trials or DEFAULT_TRIALS
        return math.prod(len(axis[: MAX_TRIALS + 1]) for axis in self.axes.values())
