from dataclasses import replace

import numpy as np
import pytest

from nnfs_cli.nn import Adam, Dense, Dropout, EarlyStopping, Examples, Trainer, Training
from nnfs_cli.training.snapshots import select_snapshot_epochs

LOSS = "categorical_crossentropy"
TRAININGS = [
    Training(30, batch_size=16, snapshots=8),
    Training(30, batch_size=16, snapshots=8, average_epochs=3),
    Training(300, snapshots=12, early_stopping=EarlyStopping(patience=4), average_epochs=1),
    Training(300, snapshots=12, early_stopping=EarlyStopping("roc_auc", patience=4)),
]


@pytest.fixture
def create_trainer(build_model, make_dataset):
    def create_trainer(training):
        x, y = make_dataset(LOSS, 100)
        model = build_model(
            [Dense(8), "batch_norm", "relu", Dropout(0.1), Dense(3)], LOSS, Adam(0.03)
        )
        training = replace(training, precision=model.precision)
        return Trainer(model, Examples(x[:70], y[:70]), Examples(x[70:], y[70:]), training)

    return create_trainer


def run_to_completion(trainer):
    while not trainer.is_finished:
        trainer.train_slice()
    return trainer.get_state()


@pytest.mark.parametrize("last", [1, 2, 5, 39, 40, 41, 300, 10**7])
@pytest.mark.parametrize("count", [2, 3, 40, 200])
def test_snapshot_epochs_are_distinct_and_start_at_zero(count, last):
    epochs = select_snapshot_epochs(count, last)
    assert len(epochs) == min(count, last + 1) and epochs == sorted(set(epochs))
    assert epochs[0] == 0 and epochs[-1] == last


def test_snapshot_epochs_are_denser_early():
    assert select_snapshot_epochs(6, 10_000) == [0, 1, 10, 100, 1000, 10_000]
    assert (select_snapshot_epochs(0, 9), select_snapshot_epochs(1, 9)) == ([], [0])


@pytest.mark.parametrize("training", TRAININGS)
def test_snapshots_do_not_affect_training(create_trainer, training):
    with_snapshots, without_snapshots = (
        run_to_completion(create_trainer(t)) for t in (training, replace(training, snapshots=0))
    )
    assert (
        with_snapshots.pop("snapshot_epochs")[-1] <= with_snapshots["epoch"]
        and with_snapshots.pop("snapshots")[-1].any()
    )
    del (
        with_snapshots["position"],
        without_snapshots["position"],
    )  # where the slice ended in which it halted
    np.testing.assert_equal(with_snapshots, without_snapshots)


@pytest.mark.parametrize("training", TRAININGS[:2])
def test_snapshot_matches_run_of_same_length(create_trainer, training):
    state = run_to_completion(create_trainer(training))
    epochs, snapshots = state["snapshot_epochs"], state["snapshots"]
    np.testing.assert_array_equal(snapshots[0], create_trainer(training).get_state()["values"])
    for epoch, values in zip(epochs[1:].tolist(), snapshots[1:], strict=True):
        shorter = create_trainer(replace(training, epochs=epoch, snapshots=0))
        np.testing.assert_array_equal(values, run_to_completion(shorter)["values"])


@pytest.mark.parametrize("training", TRAININGS)
def test_snapshots_survive_resume_at_every_step(create_trainer, training):
    trainer, spare = create_trainer(training), create_trainer(training)
    while not trainer.is_finished:
        spare.snapshots.values[:] = np.nan
        spare.restore_state(trainer.get_state())
        trainer, spare = spare, trainer
        trainer.train_slice(0)
    uninterrupted = run_to_completion(create_trainer(training))
    np.testing.assert_array_equal(trainer.get_state()["snapshots"], uninterrupted["snapshots"])
