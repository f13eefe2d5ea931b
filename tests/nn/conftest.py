import numpy as np
import pytest

from nnfs_cli.nn import Accuracy, Initializer, Layer, Loss, Model, Optimizer, Schedule


@pytest.fixture(scope="session")
def build_model():
    def build_model(layers, loss="mse", optimizer=None, schedule=None, precision="float64", seed=0):
        model = Model(seed, precision)
        for layer in layers:
            model.add(layer)
        model.set(loss=loss, optimizer=optimizer, schedule=schedule)
        model.finalize()
        return model

    return build_model


@pytest.fixture(scope="session")
def make_dataset():
    def make_dataset(loss, rows=12, inputs=5, outputs=3):
        """Random features, and targets of the kind that the loss takes."""
        rng = np.random.default_rng(0)
        x, signal = rng.normal(size=(rows, inputs)), rng.normal(size=(rows, outputs))
        link = Loss.from_dict(loss).link
        return x, link.decode_outputs(link.transform(signal))

    return make_dataset


@pytest.fixture(autouse=True)
def restore_component_registries(monkeypatch):
    for registry in (Accuracy, Initializer, Layer, Loss, Optimizer, Schedule):
        monkeypatch.setattr(registry, "members", dict(registry.members))
