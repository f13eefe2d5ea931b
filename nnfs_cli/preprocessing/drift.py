"""Data drift statistics, accumulated over any number of tables and reported once."""

import dataclasses

from nnfs_cli.preprocessing.columns.base import Column, DriftStatistic
from nnfs_cli.utils.errors import warn

_MAX_EXAMPLES = 5

DriftStatistics = list[tuple[Column, DriftStatistic]]


@dataclasses.dataclass
class DriftCollector:
    """Accumulates drift statistics over several tables when passed as `drift=`."""

    row_count: int = 0
    source: str = ""
    totals: dict[tuple[str, str], tuple[Column, DriftStatistic]] = dataclasses.field(
        default_factory=dict
    )

    def add_statistics(self, source: str, row_count: int, statistics: DriftStatistics) -> None:
        self.source, self.row_count = source, self.row_count + row_count
        for column, statistic in statistics:
            key = column.name, statistic.drift_type
            _, total = self.totals.setdefault(key, (column, DriftStatistic(statistic.drift_type)))
            total.count += statistic.count
            examples = dict.fromkeys(total.examples + statistic.examples)
            total.examples = list(examples)[:_MAX_EXAMPLES]

    def format_messages(self) -> list[str]:
        return [
            f"{self.source}: {text}"
            for column, statistic in self.totals.values()
            if (text := column.format_drift_warning(statistic, self.row_count))
        ]

    def emit_warnings(self) -> None:
        for message in self.format_messages():
            warn("drift", message, redacted="Some input values differ from the training data.")


def report_drift(
    drift: DriftCollector | None, source: str, row_count: int, statistics: DriftStatistics
) -> None:
    """Add `statistics` to `drift`, or warn immediately if `drift` is None."""
    (total := drift or DriftCollector()).add_statistics(source, row_count, statistics)
    if drift is None:
        total.emit_warnings()
