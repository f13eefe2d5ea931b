"""scikit-learn's MLP, with no penalty and no early stopping. It has no `decay` for Adam."""

import time
import warnings

from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier, MLPRegressor


def fit(job, x, y):
    model = (MLPRegressor if job.loss == "mse" else MLPClassifier)(
        hidden_layer_sizes=job.widths[1:-1],
        activation={"sigmoid": "logistic"}.get(job.activation, job.activation),
        solver=job.optimizer["type"],
        learning_rate_init=job.optimizer["learning_rate"],
        momentum=0,
        alpha=0,
        epsilon=1e-7,
        batch_size=job.batch_size,
        shuffle=job.batch_size < job.rows,
        max_iter=job.epochs,
        n_iter_no_change=job.epochs,
        random_state=0,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(x, y.ravel())


def make_trainer(job, x, y, rng):
    def time_training():
        start = time.perf_counter()
        model = fit(job, x, y)
        return time.perf_counter() - start, model.loss_ * (2 if job.loss == "mse" else 1)

    return time_training
