"""Tables of SHAP values, permutation importance and term importance."""

import re

from nnfs_cli.inspection.attributions import RowAttributions
from nnfs_cli.inspection.permutation_importance import ColumnInspector, Importance
from nnfs_cli.inspection.term_importance import TermImportance
from nnfs_cli.reports.text import TextTable, format_number, truncate_name

SHAP_EXPLANATION = (
    "The base is the mean prediction over the background rows. Each effect is a SHAP value: the "
    "contribution of this row's value to the prediction. It shows what this model uses, not "
    "what causes the target."
)


def tabulate_attributions(row: int, result: RowAttributions) -> TextTable:
    rows = [["(base)", "", format_number(result.base)]]
    rows += [
        [name, format_cell(cell), format_signed_number(x)] for name, cell, x in result.attributions
    ]
    rows.append(["(total)", "", format_number(result.total)])
    return TextTable(f"Row {row}: {result.quantity}", ["column", "value", "effect"], rows, 2)


def format_cell(cell: str | None) -> str:
    if cell and re.fullmatch(r"-?\d+\.\d{9,}(e[+-]?\d+)?", cell):  # an unrounded float
        return format_number(float(cell))
    return truncate_name(cell) if cell else "(empty)"


def format_signed_number(effect: float) -> str:
    return f"+{format_number(effect)}" if effect > 0 else format_number(effect)


def describe_importances(
    inspector: ColumnInspector, importances: list[Importance]
) -> list[TextTable | str]:
    rows = []
    for column, increase, margin in importances:
        cells = format_number(increase), format_number(margin), "yes" if increase > margin else "no"
        rows.append([column.name, column.type_name, *cells])
    header = ["column", "type", "importance", "± (95%)", "significant"]
    return [
        TextTable(f"Column importance ({inspector.split})", header, rows, text_columns=2),
        f"Importance is the increase in {inspector.predictions.row_loss_name} when a column is "
        f"permuted, over {len(inspector.features):,} rows and {inspector.permutation_count} "
        "permutations. It shows what this model uses, not what causes the target. Correlated "
        "columns share their importance.",
    ]


def tabulate_terms(terms: TermImportance) -> TextTable:
    rows = [
        [output, " ".join(map(truncate_name, words)) or "(none)"]
        for output, words in terms.words_by_output.items()
    ]
    title = f"Most important words in {truncate_name(terms.column.name)}"
    return TextTable(title, ["output", "words"], rows, text_columns=2)
