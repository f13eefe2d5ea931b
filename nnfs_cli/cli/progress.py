"""Training progress: a line every `print_every` epochs, and a progress bar on a terminal."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nnfs_cli.cli.terminal import print_message
from nnfs_cli.pipeline.fit import Fit
from nnfs_cli.reports.text import format_number, format_percent
from nnfs_cli.training.history import select_epochs_to_print

# Each column of the history, with its heading, width and format.
COLUMNS = {
    "train_accuracy": ("accuracy", 10, format_percent),
    "train_loss": ("loss", 10, format_number),
    "penalty": ("penalty", 10, format_number),
    "validation_accuracy": ("val accuracy", 14, format_percent),
    "validation_loss": ("val loss", 10, format_number),
    "learning_rate": ("learning rate", 15, format_number),
}
R2_COLUMNS = {
    "train_accuracy": ("train_r2", "R²"),
    "validation_accuracy": ("validation_r2", "val R²"),
}
# Width reserved for the labels and an echoed ^C. A wrapped progress bar cannot be erased.
BAR_MARGIN = 46


class EpochPrinter:
    """Prints epoch metrics, averaged over the primary members that reached the epoch."""

    def __init__(self, fit: Fit) -> None:
        self.members, self.print_every = fit.base_learners[0], fit.plan.config.training.print_every
        self.trainers, self.columns = [member.trainer for member in self.members], {}
        self.last_epoch, self.has_heading = self.epoch, False
        for name, (heading, width, formatter) in COLUMNS.items():
            if name in R2_COLUMNS and "train_r2" in fit.members[0].history:
                (name, heading), formatter = R2_COLUMNS[name], format_number
            self.columns[name] = heading, width, formatter

    @property
    def epoch(self) -> int:
        """The last epoch for which every member has reported or stopped."""
        running = [trainer.epoch for trainer in self.trainers if not trainer.is_finished]
        return min(running) if running else max(trainer.epoch for trainer in self.trainers)

    def print_new_epochs(self) -> None:
        finished = all(trainer.is_finished for trainer in self.trainers)
        epochs = select_epochs_to_print(self.last_epoch, self.epoch, self.print_every, finished)
        if not epochs:
            return
        self.last_epoch = epochs[-1]  # a run can stop at an epoch that was already printed
        lines = [self._format_line(epoch) for epoch in epochs]
        if not self.has_heading:
            headings = "".join(f"{heading:>{width}}" for heading, width, _ in self.columns.values())
            lines, self.has_heading = ["", f"{'epoch':>8}{headings}", *lines], True
        print_message("\n".join(lines))

    def _format_line(self, epoch: int) -> str:
        histories = [member.history for member in self.members if member.trainer.epoch >= epoch]
        line = f"{epoch:>8}"
        for name, (_, width, formatter) in self.columns.items():
            values = [history[name][epoch - 1] for history in histories]
            values = [value for value in values if not math.isnan(value)]
            mean = math.fsum(values) / len(values) if values else math.nan
            line += f" {formatter(mean):>{width - 1}}"
        return line


@contextmanager
def show_progress(fit: Fit) -> Iterator[Callable[[], None]]:
    """Yield a callback that updates the progress display."""
    printer = EpochPrinter(fit)
    if not sys.stderr.isatty():
        yield printer.print_new_epochs
        return

    from rich import progress
    from rich.console import Console

    console, epochs = Console(stderr=True), fit.plan.config.training.epochs
    columns = (
        progress.TextColumn("{task.description}"),
        progress.BarColumn(max(console.width - BAR_MARGIN, 1)),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left"),
    )
    with progress.Progress(*columns, console=console, transient=True, refresh_per_second=5) as bar:
        task = bar.add_task("", total=1, completed=fit.fraction_done)  # type: ignore[arg-type]

        def update_progress() -> None:
            printer.print_new_epochs()
            text = f"epoch {printer.epoch}/{epochs}" if fit.fraction_done < 1 else "finishing"
            bar.update(task, completed=fit.fraction_done, description=text)

        yield update_progress
