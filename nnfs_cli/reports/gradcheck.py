"""The tables of a gradient check."""

from nnfs_cli.reports.text import TextTable
from nnfs_cli.training.gradcheck import GradientCheck


def tabulate_gradient_checks(checks: list[GradientCheck], batch_rows: int) -> TextTable:
    header = ["gradient of", "shape", "checked", "at kinks", "max difference", "result"]
    rows = []
    for check in checks:
        shape, status = " x ".join(map(str, check.shape)), "ok" if check.passed else "FAILED"
        counts = f"{check.checked:,}", f"{check.skipped:,}"
        rows.append([check.name, shape, *counts, f"{check.max_difference:.1e}", status])
    title = f"Gradients against central differences, in float64, on {batch_rows} rows"
    return TextTable(title, header, rows, text_columns=2)


def tabulate_torch_check(
    loss: float, torch_loss: float, differences: dict[str, float]
) -> TextTable:
    rows = [
        ["loss in nnet", f"{loss:.12g}"],
        ["loss in PyTorch", f"{torch_loss:.12g}"],
        ["max gradient difference", f"{max(differences.values(), default=0):.1e}"],
    ]
    return TextTable("Against PyTorch, with the same weights", ["", "value"], rows)
