"""Render learning.gif: the model's fit at each snapshot, beside its loss curve."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.ticker import FuncFormatter
from PIL import Image

from nnfs_cli.pipeline.predictor import Predictor
from nnfs_cli.preprocessing.encoded_dataset import EncodedDataset
from nnfs_cli.reports.figures.canvas import apply_style, create_figure
from nnfs_cli.reports.figures.curves import Curves, draw_loss
from nnfs_cli.reports.figures.inputs import DrawModel, prepare_axes
from nnfs_cli.store.snapshots import Weights
from nnfs_cli.training.model import Model

DPI, GRID_POINTS = 90, 200
FIRST_MS, FRAME_MS, LAST_MS = 1000, 160, 2500
PALETTE_FRAMES = 5


class Frame(NamedTuple):
    epoch: int
    title: str
    weights: Weights


def select_frames(snapshots: dict[int, Weights], model: Model, curves: Curves) -> list[Frame]:
    """Return one frame per snapshot, then a frame for `model` at its best or last epoch."""
    last, best = len(curves.history["epoch"]), next(iter(curves.best_epochs), None)
    saved_epoch = best or last
    frames = [
        Frame(epoch, f"Epoch {epoch:,}" if epoch else "Epoch 0: untrained", weights)
        for epoch, weights in snapshots.items()
        if not epoch == saved_epoch == last
    ]
    label = "the saved model" if saved_epoch == last else "the best, and the saved model"
    saved = {name: item.copy() for name, item in model.tensors().items()}
    return [*frames, Frame(saved_epoch, f"Epoch {saved_epoch:,}: {label}", saved)]


def render_learning_gif(
    data: EncodedDataset, predictor: Predictor, snapshots: dict[int, Weights], curves: Curves
) -> bytes:
    frames = select_frames(snapshots, predictor.ensemble.members[0].model, curves)
    with apply_style():
        images = list(_render_frames(data, predictor, frames, curves))
    # All frames share one palette, to prevent colour flicker.
    indices = np.linspace(0, len(images) - 1, PALETTE_FRAMES).astype(int)
    montage = Image.fromarray(np.concatenate([np.asarray(images[index]) for index in indices]))
    palette = montage.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=100)
    first, *rest = (item.quantize(palette=palette, dither=Image.Dither.NONE) for item in images)
    file, durations = io.BytesIO(), [FIRST_MS, *[FRAME_MS] * (len(rest) - 1), LAST_MS]
    first.save(file, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)
    return file.getvalue()


def _render_frames(
    data: EncodedDataset, predictor: Predictor, frames: list[Frame], curves: Curves
) -> Iterator[Image.Image]:
    figure = create_figure(11, 4.8)
    figure.set_dpi(DPI)
    canvas, model = FigureCanvasAgg(figure), predictor.ensemble.members[0].model
    left, right = figure.subplots(1, 2, width_ratios=(5, 4))
    draw_model = prepare_axes(left, data, predictor, GRID_POINTS)
    _draw_loss_panel(right, curves)
    marker = right.axvline(0, color="black", linewidth=1.2, clip_on=False)

    # The limits cover the data and saved model, and up to 3x that range for the initial model.
    with _draw_frame(draw_model, model, frames[-1]):
        low, high = left.get_ylim()
        with _draw_frame(draw_model, model, frames[0]):
            limits = np.clip(left.get_ylim(), 2 * low - high, 2 * high - low)
            left.set(xlim=left.get_xlim(), ylim=limits)
    canvas.draw()  # computes the layout once
    figure.set_layout_engine("none")

    for frame in frames:
        left.set_title(frame.title)
        marker.set_xdata([frame.epoch] * 2)
        with _draw_frame(draw_model, model, frame):
            canvas.draw()
        yield Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def _draw_loss_panel(axes: Axes, curves: Curves) -> None:
    """Draw the loss on a log epoch axis, on which the snapshots are evenly spaced."""
    handles = draw_loss(axes, curves)
    axes.legend(handles.values(), handles, loc="lower right", bbox_to_anchor=(1.02, 0.99), ncols=3)
    axes.set_xscale("symlog", linthresh=1, linscale=0.25)
    axes.set(xlabel="epoch (log scale)", xlim=(0, len(curves.history["epoch"])))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda epoch, _: f"{epoch:,.0f}"))


@contextmanager
def _draw_frame(draw_model: DrawModel, model: Model, frame: Frame) -> Iterator[None]:
    for name, tensor in model.tensors().items():
        tensor[...] = frame.weights[name]
    artists = draw_model()
    yield
    for artist in artists:
        artist.remove()
