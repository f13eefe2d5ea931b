"""A model's predictions and metrics on each split, and its comparison with the baselines."""

from dataclasses import dataclass, replace
from functools import cached_property

from nnfs_cli.ensemble.ensemble import NEIGHBOURS, PROTOTYPES
from nnfs_cli.evaluation.baseline_comparison import (
    BaselineComparison,
    HeldOutSplit,
    compare_to_baselines,
)
from nnfs_cli.evaluation.baselines import Baselines, score_baselines
from nnfs_cli.evaluation.scoring import EvaluationInputs, get_split_rows, score_split
from nnfs_cli.metrics.labeled_predictions import LabeledPredictions
from nnfs_cli.metrics.scores import Scores
from nnfs_cli.pipeline.predictor import Predictor

MIN_TEST_ROWS = 2000  # below this, an inconclusive comparison also uses the validation rows


@dataclass(frozen=True)
class EvaluationResult:
    predictions: dict[str, LabeledPredictions]  # by split, with the main split last
    baselines: Baselines | None = None  # on the main split
    comparison: BaselineComparison | None = None
    is_out_of_fold: bool = False  # applies to the validation split
    has_declared_layers: bool = False  # False if a preset supplied the layers
    blend_weights: dict[str, float] | None = None  # by base learner, if there are several

    @cached_property
    def scores(self) -> dict[str, Scores]:
        """The entries of metrics.json."""
        return {name: predictions.get_metrics() for name, predictions in self.predictions.items()}

    @property
    def main_split(self) -> str:
        """The split used for baselines and figures: the first of test, validation and train."""
        return list(self.predictions)[-1]

    @property
    def main_label(self) -> str:
        return self.format_split(self.main_split)

    @property
    def main_predictions(self) -> LabeledPredictions:
        return self.predictions[self.main_split]

    def format_split(self, split: str) -> str:
        return "out-of-fold" if self.is_out_of_fold and split == "validation" else split


def evaluate_predictor(inputs: EvaluationInputs, predictor: Predictor) -> EvaluationResult:
    ensemble, threshold = predictor.ensemble, predictor.task.threshold
    rows = get_split_rows(inputs, ensemble)
    main_split = list(rows)[-1]
    baselines = score_baselines(inputs, main_split, threshold)  # first, to limit peak memory
    predictions = {split: score_split(inputs, ensemble, split) for split in rows}
    main = HeldOutSplit(main_split, rows[main_split], predictions[main_split], baselines)
    comparison = BaselineComparison()
    if main_split != "train":
        comparison = compare_to_baselines(inputs, [main], predictions["train"])
    can_pool = main_split == "test" and "validation" in rows and len(main.rows) < MIN_TEST_ROWS
    if can_pool and "unclear" in comparison.results.values():
        split = "validation"
        fold_baselines = score_baselines(inputs, split, threshold)
        folds = HeldOutSplit(split, rows[split], predictions[split], fold_baselines)
        comparison = compare_to_baselines(inputs, [folds, main], predictions["train"])
    if ensemble.blend_weights.keys() & {NEIGHBOURS, PROTOTYPES}:  # these members interpolate
        comparison = replace(comparison, is_overfit=False)
    blend = ensemble.blend_weights if inputs.is_blend else None
    is_out_of_fold, is_declared = len(ensemble.members) > 1, not inputs.has_preset
    return EvaluationResult(predictions, baselines, comparison, is_out_of_fold, is_declared, blend)
