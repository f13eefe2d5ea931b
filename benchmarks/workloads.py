"""Library-independent definitions of the training workloads that nnet and its peers run."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

ACTIVATIONS = [
    "relu",
    "leaky_relu",
    "sigmoid",
    "tanh",
    "elu",
    "selu",
    "gelu",
    "silu",
    "mish",
    "softplus",
]
LOSSES = ["categorical_crossentropy", "binary_crossentropy", "mse", "mae", "huber", "quantile"]
OPTIMIZERS = [
    {"type": "sgd", "learning_rate": 0.01},
    {"type": "sgd", "learning_rate": 0.003, "momentum": 0.9, "nesterov": True},
    {"type": "adagrad", "learning_rate": 0.003},
    {"type": "rmsprop", "learning_rate": 0.0003},
    {"type": "adam", "learning_rate": 0.001},
    {"type": "adamw", "learning_rate": 0.001, "weight_decay": 0.01},
]
ADAM = OPTIMIZERS[4]


@dataclass(frozen=True)
class Workload:
    name: str
    widths: list[int]
    activation: str
    loss: str
    optimizer: dict
    rows: int
    batch_size: int
    epochs: int
    norm: str | None = None
    dropout: float = 0.0
    init_std: float | None = None  # None is uniform within 1/sqrt(inputs)

    def __str__(self):
        extras = [self.activation, self.norm, self.dropout and "dropout", self.loss]
        description = " ".join(filter(None, ["-".join(map(str, self.widths)), *extras]))
        description = description.replace("_crossentropy", "")
        return f"{description} {self.optimizer['type']}, batch {self.batch_size}"

    def make_data(self):
        """Return float32 features, and targets: class indices, or one column per output."""
        if self.name == "iris":
            from sklearn.datasets import load_iris

            features, classes = load_iris(return_X_y=True)
            indices = np.random.default_rng(0).permutation(150)[: self.rows]
            return features[indices].astype(np.float32), classes[indices]
        if self.name == "sine":
            x = np.arange(self.rows, dtype=np.float32)[:, None] / self.rows
            return x, np.sin(2 * np.pi * x)
        rng = np.random.default_rng(0)
        inputs, outputs = self.widths[0], self.widths[-1]
        features = rng.standard_normal((self.rows, inputs), np.float32)
        signal = features @ rng.standard_normal((inputs, outputs), np.float32) / inputs**0.5
        signal += 0.3 * rng.standard_normal(signal.shape, np.float32)
        if self.loss == "categorical_crossentropy":
            return features, signal.argmax(axis=1)
        return features, (signal > 0).astype(np.float32) if "binary" in self.loss else signal

    def get_layers(self):
        """Return the `layers` section of nnet's config."""
        init = {"type": "normal", "std": self.init_std} if self.init_std else "uniform"
        hidden_layers = [
            self.norm,
            self.activation,
            self.dropout and {"type": "dropout", "rate": self.dropout},
        ]
        layers = []
        for units in self.widths[1:]:
            layers += [*filter(None, hidden_layers)] if layers else []
            layers.append({"type": "dense", "units": units, "init": init})
        return layers


CROSSENTROPY = LOSSES[0]
IRIS_SGD = {"type": "sgd", "learning_rate": 0.02}
SINE_ADAM = {"type": "adam", "learning_rate": 0.005, "decay": 1e-3}
STANDARD = [
    Workload("iris", [4, 6, 6, 3], "sigmoid", CROSSENTROPY, IRIS_SGD, 120, 1, 300, init_std=1.0),
    Workload("sine", [1, 64, 64, 1], "relu", "mse", SINE_ADAM, 1000, 1000, 10_000, init_std=0.1),
    Workload("table", [32, 128, 128, 5], "relu", CROSSENTROPY, ADAM, 50_000, 64, 5),
    Workload("wide", [784, 512, 512, 10], "relu", CROSSENTROPY, ADAM, 20_480, 256, 5),
]


FAMILIES = {  # (min, max) of the input count, hidden units and batch size
    "tiny": ((2, 16), (3, 24), (1, 16)),
    "full batch": ((1, 16), (20, 150), (200, 4000)),
    "table": ((10, 200), (50, 320), (16, 512)),
    "wide": ((200, 1200), (320, 1100), (64, 1024)),
}


def sample_workloads(count, seed):
    """Yield `count` workloads, cycling through `FAMILIES`, with log-uniform sizes."""
    rng = np.random.default_rng(seed)

    def sample_log_uniform(low, high):
        return round(np.exp(rng.uniform(np.log(low), np.log(high))))

    def sample_balanced(choices):
        return [choices[index % len(choices)] for index in rng.permutation(count)]

    norms, dropouts = [None, None, "batch_norm", "layer_norm"], [0.0, 0.0, 0.2]
    factors = [*ACTIVATIONS, *["relu"] * 4], LOSSES, OPTIMIZERS, norms, dropouts
    for family, activation, loss, optimizer, norm, dropout in zip(
        itertools.cycle(FAMILIES), *map(sample_balanced, factors)
    ):
        inputs, units, rows = FAMILIES[family]
        hidden = [sample_log_uniform(*units) for _ in range(rng.integers(1, 4))]
        widths = [
            sample_log_uniform(*inputs),
            *hidden,
            sample_log_uniform(3 if loss == CROSSENTROPY else 1, 12),
        ]
        batch_size = max(sample_log_uniform(*rows), 2 if norm == "batch_norm" else 1)
        rows = batch_size if family == "full batch" else batch_size * max(2, 4096 // batch_size)
        job = Workload(
            family, widths, activation, loss, optimizer, rows, batch_size, 1, norm, dropout
        )
        # Enough epochs for a few tenths of a second.
        weights = np.dot(widths[:-1], widths[1:])
        row_cost, step_cost = 2 * weights + 300 * sum(widths), 30 * weights + 2e5
        epoch_cost = rows * row_cost + rows // batch_size * step_cost
        yield replace(job, epochs=max(1, round(3e10 / epoch_cost)))
