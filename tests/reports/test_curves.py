import numpy as np
import pytest

from nnfs_cli.reports.figures.curves import Curves, plot_learning_curves

CONVERGING_LOSSES = np.linspace(0.7, 0.2, 50)


def make_curves(name, losses, has_diverged=False):
    losses = np.array(losses, float)
    history = {"member": np.zeros(len(losses)), "epoch": np.arange(len(losses)) + 1.0}
    history |= {"train_loss": losses, "validation_loss": losses}
    return Curves(name, history, [], False, has_diverged)


def draw_overlay(*runs):
    plot = plot_learning_curves(list(runs), "loss")
    assert plot.render()
    figure = plot.draw()
    return figure.axes[0], [text.get_text() for text in figure.legends[0].texts][: len(runs)]


@pytest.mark.parametrize(
    ("losses", "has_diverged", "note"),
    [
        ([0.6, 5, 1e300, np.inf], True, "diverged"),
        ([np.nan], True, "diverged"),
        ([], True, "diverged"),
        ([0.6, 5, 100], False, "off the scale"),
        ([1e9, 0.69, 0.69], False, "off the scale"),
    ],
)
def test_axis_limits_ignore_diverged_run(losses, has_diverged, note):
    axes, labels = draw_overlay(
        make_curves("a", CONVERGING_LOSSES), make_curves("b", losses, has_diverged)
    )
    assert axes.get_ylim() == pytest.approx((0.2, 0.7), abs=0.11)
    assert labels == ["a", f"b ({note})"] and len(axes.collections) == 1


def test_axis_limits_include_slow_run():
    axes, labels = draw_overlay(
        make_curves("fast", CONVERGING_LOSSES / 100), make_curves("slow", CONVERGING_LOSSES)
    )
    assert axes.get_ylim()[1] > 0.7 and labels == ["fast", "slow"]


@pytest.mark.parametrize("losses", [[np.nan], [1, 1e30, np.inf], [1e-3, 1e307, np.inf], [1e200]])
def test_curves_render_when_all_runs_diverged(losses):
    assert (
        draw_overlay(make_curves("a", losses, True), make_curves("b", [], True))[1][0]
        == "a (diverged)"
    )
