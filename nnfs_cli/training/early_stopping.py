"""Early stopping: keep the best epoch's weights, and stop when the metric stops improving."""

from dataclasses import KW_ONLY
from typing import Literal

from nnfs_cli.engine import Matrix, Vector, kernel
from nnfs_cli.nn.losses import Loss, MeanAbsoluteError, MeanSquaredError
from nnfs_cli.training.history import MONITORED, VALIDATION_ACCURACY, VALIDATION_LOSS
from nnfs_cli.utils.components import Count, NonNegative, settings
from nnfs_cli.utils.errors import InputError


@settings
class EarlyStopping:
    """Early stopping settings. The best epoch's weights are always restored after training."""

    recordable = True

    metric: Literal[
        "loss", "accuracy", "log_loss", "calibrated_loss", "brier", "roc_auc", "rmse", "mae"
    ] = "loss"
    """The validation metric to monitor. `log_loss` is the loss without label smoothing,
    `calibrated_loss` the log loss after temperature scaling, and `brier` the mean squared error of
    the probabilities. `roc_auc` is monitored as 1 - ROC AUC."""
    _: KW_ONLY
    patience: Count = 20
    """The number of epochs without improvement before training stops."""
    min_delta: NonNegative = 0.0
    """The minimum change that counts as improvement; for `rmse`, in squared units."""
    tolerance: NonNegative = 0.0
    """Keep the last epoch within this fraction of the best. An ensemble benefits from slightly
    overfitted members, because averaging reduces their variance."""

    def get_monitored_loss(self, loss: Loss) -> Loss | None:
        """Return the additional loss that validation must compute for `metric`, if any."""
        if self.metric in ("loss", "accuracy"):
            return None
        supported: dict[str, type[Loss] | None]
        if loss.link.outputs_probabilities:
            supported = {
                "log_loss": type(loss),
                "calibrated_loss": None,
                "brier": MeanSquaredError,
                "roc_auc": None,
            }
        else:
            supported = {"rmse": MeanSquaredError, "mae": MeanAbsoluteError}
        if self.metric not in supported:
            raise InputError(
                f"training.early_stopping.metric is {self.metric}, which is incompatible with "
                f"{loss.name}. Use {', '.join(supported)}, loss or accuracy."
            )
        return loss_class() if (loss_class := supported[self.metric]) else None

    def end_epoch(
        self,
        history: Matrix,
        epoch: Vector,
        values: Vector,
        best_values: Vector,
        best_epoch: Vector,
        halt: Vector,
    ) -> None:
        columns = {"loss": VALIDATION_LOSS, "accuracy": VALIDATION_ACCURACY}
        rule = columns.get(self.metric, MONITORED), self.min_delta, self.tolerance, self.patience
        update_best_epoch(history, epoch, values, best_values, best_epoch, halt, *rule)


@kernel
def update_best_epoch(
    history: Matrix,
    epoch: Vector,
    values: Vector,
    best_values: Vector,
    best_epoch: Vector,
    halt: Vector,
    column: int,
    min_delta: float,
    tolerance: float,
    patience: int,
) -> None:
    latest, best_index = history[epoch[0] - 1], max(best_epoch[0] - 1, 0)
    sign = -1.0 if column == VALIDATION_ACCURACY else 1.0  # for accuracy, higher is better
    for earlier in range(best_index if tolerance else 0):  # the kept epoch need not be the best
        if sign * history[earlier, column] < sign * history[best_index, column]:
            best_index = earlier
    gain = sign * (history[best_index, column] - latest[column])
    if column == VALIDATION_ACCURACY and not gain:  # accuracy is discrete; the loss breaks ties
        gain = 1e-12 * (history[best_index, VALIDATION_LOSS] - latest[VALIDATION_LOSS])
    improved = best_epoch[0] == 0 or gain > min_delta
    if improved or (tolerance and -gain <= tolerance * history[best_index, column]):
        best_epoch[0] = epoch[0]
        for i in range(values.size):
            best_values[i] = values[i]
    if not improved and epoch[0] - 1 - best_index >= patience:
        halt[0] = 1
