"""Selection of a decision threshold for a goal, such as a minimum precision."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import BeforeValidator

from nnfs_cli.metrics.scores import Ranking
from nnfs_cli.utils.errors import InputError

GOAL_FORMATS = "a probability from 0 to 1, f1, precision=0.6, recall=0.9 or cost=10"
MAX_POINTS = 2000  # the top-ranked points, plus as many evenly spaced points
MIN_PREDICTED_POSITIVES = 10  # the precision of fewer rows is too noisy


class ThresholdError(InputError):
    """No threshold meets the goal on the held-out rows."""


class ThresholdGoal(NamedTuple):
    criterion: str  # probability, f1, precision, recall or cost
    value: float

    @classmethod
    def from_config(cls, setting: Any) -> "ThresholdGoal":
        text = str(setting).lower().replace(" ", "")
        criterion, _, number = text.rpartition("=")
        try:
            value = float(number.removesuffix("%")) / (100 if number.endswith("%") else 1)
        except ValueError:
            value = math.nan
        match criterion:
            case "" if number == "f1":
                return cls("f1", 0)
            case "" if 0 <= value <= 1:
                return cls("probability", value)
            case "precision" | "recall" if 0 < value <= 1:
                return cls(criterion, value)
            case "cost" if 0 < value < math.inf:
                return cls(criterion, value)
        raise ValueError(f"must be {GOAL_FORMATS}, got {setting!r}")

    @property
    def config_value(self) -> float | str:
        if self.criterion == "probability":
            return self.value
        return "f1" if self.criterion == "f1" else f"{self.criterion}={self.value:.12g}"


Threshold = Annotated[
    float | str, BeforeValidator(lambda value: ThresholdGoal.from_config(value).config_value)
]


@dataclass(frozen=True)
class ThresholdCurve:
    """Confusion counts of the held-out rows at each threshold, in descending order."""

    thresholds: np.ndarray
    true_positives: np.ndarray
    false_positives: np.ndarray
    row_counts: np.ndarray

    @classmethod
    def from_ranking(cls, ranking: Ranking) -> "ThresholdCurve":
        count = len(ranking.scores)
        evenly_spaced = np.linspace(0, count - 1, MAX_POINTS).astype(np.int64)
        kept = np.union1d(np.arange(min(count, MAX_POINTS)), evenly_spaced)
        midpoints = (ranking.scores + np.append(ranking.scores[1:], 0)) / 2
        return cls(*(values[kept] for values in (midpoints, *ranking[1:])))

    @property
    def ranking(self) -> Ranking:
        return Ranking(self.thresholds, self.true_positives, self.false_positives, self.row_counts)

    def select_threshold(self, goal: ThresholdGoal) -> float:
        tp, fp = self.true_positives, self.false_positives
        fn = tp[-1] - tp
        match goal.criterion:
            case "f1":
                best = np.argmax(tp / (2 * tp + fp + fn))
            case "recall":
                best = np.argmax(self.ranking.recall >= goal.value)
            case "precision":
                best = self._maximize_recall(goal.value)
            case _:
                best = np.argmin(costs := goal.value * fn + fp)
                if goal.value * tp[-1] < costs[best]:  # predicting no positives costs least
                    return 1.0
        return float(self.thresholds[best])

    def _maximize_recall(self, min_precision: float) -> np.intp:
        is_reliable = self.row_counts >= min(MIN_PREDICTED_POSITIVES, self.row_counts[-1])
        precision = self.ranking.precision * is_reliable
        if precision.max() < min_precision:
            best = len(precision) - 1 - np.argmax(precision[::-1])
            maximum = math.floor(precision[best] * 1000) / 1000
            raise ThresholdError(
                f"No threshold achieves precision={min_precision:g} on the held-out rows. The "
                f"maximum with {MIN_PREDICTED_POSITIVES} or more predicted positives is "
                f"precision={maximum:g}, with a recall of {self.ranking.recall[best]:.1%}. "
                "Set the precision goal to at most that value."
            )
        return np.argmax(self.true_positives * (precision >= min_precision))
