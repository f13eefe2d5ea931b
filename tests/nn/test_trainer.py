import time
from functools import partial

import numpy as np
import pytest

from nnfs_cli.nn import (
    SGD,
    Adam,
    Dense,
    Diverged,
    Dropout,
    EarlyStopping,
    Examples,
    ReLU,
    Trainer,
    Training,
    advance_together,
)
from nnfs_cli.training.gradcheck import compute_gradients
from nnfs_cli.training.history import COLUMN_COUNT, MONITORED, VALIDATION_LOSS
from nnfs_cli.training.sharded_batch import is_partitioned_by_weights
from nnfs_cli.utils.errors import InputError

make_float64_training = partial(Training, precision="float64")  # as `build` makes its models


def test_flat_target_does_not_broadcast(build_model):
    x = np.linspace(-1, 1, 50)
    model = build_model([Dense(1)], optimizer=SGD(0.1))
    model.train(x, 3 * x + 1, epochs=300)
    np.testing.assert_allclose(model.predict(x)[:, 0], 3 * x + 1, atol=1e-6)


@pytest.mark.parametrize(("rows", "batch_size"), [(33, 32), (10, 32), (5, 1)])
def test_short_batches_train_with_batch_norm(rows, batch_size, build_model, make_dataset):
    x, y = make_dataset("mse", rows)
    model = build_model([Dense(16), "batch_norm", ReLU(), Dense(3)], optimizer=Adam(0.01))
    before = model.evaluate(x, y)["loss"]
    model.train(x, y, epochs=100, batch_size=batch_size)
    assert model.evaluate(x, y)["loss"] < 0.7 * before


def test_history_records_row_means_and_separate_penalty(build_model, make_dataset):
    loss = "categorical_crossentropy"
    x, y = make_dataset(loss, rows=5000)
    model = build_model([Dense(3, weight_l2=0.5)], loss, SGD(1e-30))
    history = model.train(x[:70], y[:70], epochs=2, batch_size=32, validation_data=(x, y))
    row_losses = -np.log(model.forward(x)[np.arange(len(y)), y])
    hits = model.predict(x) == y
    expected = {
        "epoch": 2,
        "train_loss": row_losses[:70].mean(),
        "train_accuracy": hits[:70].mean(),
        "validation_loss": row_losses.mean(),
        "validation_accuracy": hits.mean(),
        "penalty": 0.5 * (model.layers[0].weights ** 2).sum(),
        "learning_rate": 1e-30,
    }
    assert {name: column[-1] for name, column in history.items()} == pytest.approx(expected)


def test_accuracy_uses_argmax_of_soft_and_one_hot_labels(build_model, make_dataset):
    loss = "categorical_crossentropy"
    model, (x, y) = build_model([Dense(3)], loss), make_dataset(loss)
    expected = (model.predict(x) == y).mean()
    for labels in np.eye(3)[y], 0.1 + 0.7 * np.eye(3)[y]:
        assert model.evaluate(x, labels)["accuracy"] == expected


@pytest.mark.parametrize("norm", ["layer_norm", "batch_norm"])
@pytest.mark.parametrize("rows", [1001, 1500])
def test_shards_and_tiles_change_only_the_rounding(norm, rows, build_model, make_dataset):
    def train_model(**options):
        layers = [Dense(200, weight_l2=0.01), norm, ReLU(), Dropout(0.2), Dense(3)]
        model = build_model(layers, optimizer=SGD(0.1, momentum=0.5, clip_norm=0.5))
        x, y = make_dataset("mse", rows)
        history = model.train(x, y, epochs=3, batch_size=1000, validation_data=(x, y), **options)
        return model.tensors() | history

    serial, parallel = train_model(threads=1), train_model(threads=3)
    np.testing.assert_equal(parallel, train_model(threads=3))
    for name in serial:
        np.testing.assert_allclose(parallel[name], serial[name], 1e-9, 1e-12)


def test_tile_gradients_sum_to_batch_gradient(build_model, make_dataset):
    x, y = make_dataset("mse", rows=9000)
    model = build_model([Dense(3, weight_l2=0.1)])
    actual = compute_gradients(model, x, y)[1]["layers.0.weights"]
    expected = x.T @ (2 * (model.forward(x) - y)) / y.size + 0.2 * model.layers[0].weights
    np.testing.assert_allclose(actual, expected)


def test_dropout_resamples_mask_each_training_step_only(build_model):
    x, y = np.ones((200, 50)), np.zeros((200, 50))
    model = build_model([Dropout(0.2)])
    losses = model.train(x, y, epochs=50)["train_loss"]  # the kept fraction, times 1/0.8^2
    assert losses.mean() * 0.8**2 == pytest.approx(0.8, abs=0.003)
    assert losses.std() * 0.8**2 == pytest.approx(0.004, rel=0.3)
    assert (model.forward(x) == 1).all()


@pytest.mark.parametrize("batch_size", [1, 7, None])
def test_row_weights_apply_at_any_batch_size(batch_size, build_model):
    model = build_model([Dense(1)], "binary_crossentropy", SGD(0.3), "cosine")
    x, y = np.zeros((20, 1)), np.arange(20) < 4
    model.train(x, y, epochs=300, batch_size=batch_size, class_weights="balanced")
    assert model.forward(x)[0, 0] == pytest.approx(0.5, abs=0.01)
    model.train(
        x, y, epochs=300, batch_size=batch_size, class_weights={1: 2}, row_weights=1 + 5 * y
    )
    assert model.forward(x)[0, 0] == pytest.approx(48 / 64, abs=0.01)


@pytest.mark.parametrize("patience", [5, 1000])
@pytest.mark.parametrize("metric", ["loss", "rmse", "mae"])
def test_early_stopping_restores_the_best_epoch(metric, patience, build_model, make_dataset):
    x, y = make_dataset("mse", rows=60)
    y += x[:, :3]

    def train_model(epochs, early_stopping=None):
        model = build_model([Dense(50), ReLU(), Dense(3)], "huber", Adam(0.02))
        training = make_float64_training(epochs, early_stopping=early_stopping)
        trainer = Trainer(model, Examples(x[:30], y[:30]), Examples(x[30:], y[30:]), training)
        trainer.train_slice(60)
        errors = model.forward(x[30:]) - y[30:]
        scores = {"rmse": (errors**2).mean(), "mae": np.abs(errors).mean()}
        return trainer, scores.get(metric, model.evaluate(x[30:], y[30:])["loss"])

    trainer, score = train_model(40, EarlyStopping(metric, patience=patience))
    scores = [train_model(epochs)[1] for epochs in range(1, trainer.epoch + 1)]
    assert 1 < trainer.best_epoch == np.argmin(scores) + 1 < trainer.epoch
    assert trainer.epoch == min(40, trainer.best_epoch + patience)
    assert score == min(scores)


@pytest.mark.parametrize("loss", ["categorical_crossentropy", "binary_crossentropy"])
def test_calibrated_loss_is_minimum_log_loss_over_temperatures(loss, build_model, make_dataset):
    x, y = make_dataset(loss, rows=200)
    x[:, :3] += np.eye(3)[y] if y.ndim == 1 else y
    model, expected = build_model([Dense(30), ReLU(), Dense(3)], loss, Adam(0.02)), y[100:]
    training = make_float64_training(
        20, batch_size=20, early_stopping=EarlyStopping("calibrated_loss")
    )
    trainer = Trainer(model, Examples(x[:100], y[:100]), Examples(x[100:], expected), training)
    monitored = []
    trainer.epoch_callback = lambda epoch: epoch == len(monitored)
    while not trainer.is_finished:
        trainer.train_slice(60)
        monitored.append(trainer.get_latest_metrics()[MONITORED])
    trainer.finalize_weights()

    def compute_log_loss(factor):
        p = model.loss.link.transform(factor * model.logits(x[100:]))
        return -np.log(
            p[range(100), expected] if y.ndim == 1 else np.where(expected, p, 1 - p)
        ).mean()

    assert trainer.best_epoch == np.argmin(monitored) + 1 < 20
    assert min(monitored) == pytest.approx(
        min(map(compute_log_loss, np.linspace(0.2, 3, 300))), rel=1e-3
    )


def test_early_stopping_on_accuracy_keeps_the_highest(build_model, make_dataset):
    loss = "categorical_crossentropy"
    x, y = make_dataset(loss, rows=200)
    model = build_model([Dense(20), ReLU(), Dense(3)], loss, Adam(0.02))
    held_out, stopping = (x[100:], y[100:]), EarlyStopping("accuracy")
    history = model.train(x[:100], y[:100], validation_data=held_out, early_stopping=stopping)
    accuracies = history["validation_accuracy"]
    assert model.evaluate(*held_out)["accuracy"] == accuracies.max() > accuracies[-1]


def test_weight_average_is_validated_and_kept_but_not_trained(build_model, make_dataset):
    x, y = make_dataset("mse")
    unaveraged, averaged = (build_model([Dense(3)], optimizer=SGD(0.5)) for _ in range(2))
    path = []
    for _ in range(3):
        unaveraged.train(x, y, epochs=1)
        path.append(unaveraged.layers[0].weights.copy())
    history = averaged.train(x, y, epochs=3, average_epochs=2, validation_data=(x, y))
    np.testing.assert_allclose(averaged.layers[0].weights, (path[0] + path[1]) / 4 + path[2] / 2)
    assert history["validation_loss"][-1] == averaged.evaluate(x, y)["loss"]


def test_early_stopping_needs_validation_rows(build_model, make_dataset):
    with pytest.raises(InputError, match="requires validation rows"):
        build_model([Dense(3)]).train(*make_dataset("mse"), early_stopping=EarlyStopping())


def test_divergence_names_the_epoch_and_the_cause(build_model, make_dataset):
    x, y = make_dataset("mse")
    with pytest.raises(Diverged, match=r"epoch \d\b.*learning_rate 1000 is probably too high"):
        build_model([Dense(3)], optimizer=SGD(1000), precision="float32").train(x, y, epochs=10**6)
    with pytest.raises(Diverged, match="standardise"):
        build_model([Dense(3)], optimizer=SGD(0.01), precision="float32").train(1e6 * x, y)


def test_trainer_resumes_exactly_at_any_step(build_model, make_dataset):
    x, y = make_dataset("mse", rows=50)

    def create_trainer():
        layers = [Dense(8, init="from_data"), "batch_norm", ReLU(), Dropout(0.2), Dense(3)]
        model = build_model(
            layers, "mse", Adam(0.05), {"type": "plateau", "patience": 0}, "float32"
        )
        training = Training(6, batch_size=16, early_stopping=EarlyStopping(), average_epochs=1)
        return Trainer(
            model, Examples(x, y, rows=np.arange(40)), Examples(x[40:], y[40:]), training
        )

    unbroken, broken, breaks = create_trainer(), create_trainer(), 0
    unbroken.train_slice(60)
    while not broken.is_finished:
        broken.train_slice(1e-9)
        state, broken, breaks = broken.get_state(), create_trainer(), breaks + 1
        broken.restore_state(state)
    assert breaks == 6 * 7
    np.testing.assert_equal(broken.get_state(), unbroken.get_state())


def test_concurrent_trainers_match_sequential_trainers(build_model, make_dataset):
    def create_trainers():
        models = (build_model([Dense(30), ReLU(), Dense(3)], seed=seed) for seed in range(3))
        examples = Examples(*make_dataset("mse", 200))
        return [
            Trainer(model, examples, None, make_float64_training(200, threads=1))
            for model in models
        ]

    together = create_trainers()
    while advance_together(together, 2, time.perf_counter() + 0.002):
        pass
    for sequential, member in zip(create_trainers(), together, strict=True):
        sequential.train_slice(60)
        np.testing.assert_equal(member.get_state(), sequential.get_state())


@pytest.mark.parametrize(("batch", "norm"), [(1, "layer_norm"), (7, "batch_norm")])
def test_small_batch_is_partitioned_by_weights(batch, norm, build_model, make_dataset):
    def train_model(threads):
        wide = Dense(431, weight_l2=0.01, learning_rate_factor=2)
        model = build_model(
            [Dense(401), norm, ReLU(), wide, Dense(3)], optimizer=Adam(clip_norm=0.1)
        )
        training = make_float64_training(2, batch_size=batch, threads=threads, average_epochs=1)
        trainer = Trainer(model, Examples(*make_dataset("mse")), None, training)
        trainer.train_slice(60)
        assert len(trainer.get_state()["clocks"]) == threads
        assert is_partitioned_by_weights(model.network, batch)
        return model.network.parameters.values

    np.testing.assert_allclose(train_model(3), train_model(1), 1e-7, 1e-10)


@pytest.mark.parametrize("average_epochs", [0, 2])
@pytest.mark.parametrize("stopping", [None, EarlyStopping()])
def test_finalize_weights_is_consistent_at_any_step(
    stopping, average_epochs, build_model, make_dataset
):
    x, y = make_dataset("mse")

    def create_trainer():
        training = make_float64_training(
            3, batch_size=6, early_stopping=stopping, average_epochs=average_epochs
        )
        return Trainer(
            build_model([Dense(3)], optimizer=SGD(0.1)), Examples(x, y), Examples(x, y), training
        )

    trainer, values_by_step = create_trainer(), {}
    values_by_step[0] = trainer.get_state()["values"]
    while not trainer.is_finished:
        stopped = create_trainer()
        stopped.restore_state(state := trainer.get_state())
        stopped.finalize_weights()
        # Straight after an update, the state's arrays are what their names say.
        values_by_step.setdefault(
            trainer.model.updates, state["average" if average_epochs else "values"]
        )
        expected = (
            state["best_values"] if trainer.best_epoch else values_by_step[trainer.model.updates]
        )
        np.testing.assert_equal(stopped.model.network.parameters.values, expected)
        trainer.train_slice(1e-9)
    assert len(values_by_step) == 7


def test_class_weights_apply_to_validation(build_model):
    model = build_model([Dense(1)], "binary_crossentropy", SGD(1e-30))
    x, y = np.ones((20, 1)), np.arange(20) < 4
    history = model.train(x, y, epochs=1, class_weights="balanced", validation_data=(x[:8], y[:8]))
    expected = model.evaluate(x[:8], y[:8], np.where(y[:8], 4, 1))["loss"]
    assert history["validation_loss"][0] == pytest.approx(expected)


def test_progress_is_printed_at_intervals_and_last_epoch(build_model, make_dataset, capsys):
    build_model([Dense(3)]).train(*make_dataset("mse"), epochs=5, print_every=2)
    assert [line.split()[1] for line in capsys.readouterr().err.splitlines()] == ["2", "4", "5"]


def test_calibrated_loss_subsamples_large_validation_set(build_model):
    x = np.random.default_rng(0).normal(size=(60_000, 1))
    model, y = build_model([Dense(2)], "categorical_crossentropy"), x[:, 0] > 0
    stopping = EarlyStopping("calibrated_loss")
    history = model.train(x[:50], y[:50], epochs=2, validation_data=(x, y), early_stopping=stopping)
    assert np.isfinite(history["validation_loss"]).all()


@pytest.mark.parametrize(("tolerance", "expected_epoch"), [(0, 2), (0.05, 4), (0.5, 5)])
def test_early_stopping_tolerance_keeps_later_epoch_without_resetting_patience(
    tolerance, expected_epoch
):
    rule, history = EarlyStopping(patience=3, tolerance=tolerance), np.zeros((9, COLUMN_COUNT))
    history[:, VALIDATION_LOSS] = [2, 1, 1.1, 1.04, 1.08, 1, 1, 1, 1]
    (epoch, best, halt), values = np.zeros((3, 1), np.int64), np.zeros(1)
    while not halt[0]:
        epoch += 1
        rule.end_epoch(history, epoch, 1.0 * epoch, values, best, halt)
    assert (epoch[0], best[0], values[0]) == (5, expected_epoch, expected_epoch)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"precision": "float64"}, "the model is float32"),
        ({"class_weights": "balanced"}, "Examples.weights"),
    ],
)
def test_trainer_rejects_unsupported_settings(setting, message, build_model, make_dataset):
    model = build_model([Dense(3)], precision="float32")
    with pytest.raises(InputError, match=message):
        Trainer(model, Examples(*make_dataset("mse")), None, Training(**setting))


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([0, 1, -1], {"class_weights": "balanced"}, "y has -1"),
        ([0, 1, 0.5], {"class_weights": "balanced"}, "y has 0.5"),
        ([0, 1, 1], {"class_weights": {"1": 5}}, "key '1' must be"),
        ([0, 1, 1], {"class_weights": {1: 5}, "row_weights": [1, 2]}, "has 2 values"),
    ],
)
def test_class_weights_require_class_indices(y, options, message, build_model):
    with pytest.raises(InputError, match=message):
        build_model([Dense(1)]).train(np.eye(3), y, **options)
