"""Render report.md: a run's warnings, scores, baseline comparison and learning curves."""

import re

from nnfs_cli.reports.text import TextTable, escape_controls


def render_markdown(
    title: str, warnings: list[tuple[str, str]], blocks: list[str | TextTable], images: list[str]
) -> str:
    """Return the Markdown report. `warnings` are (label, message) pairs."""
    parts = [f"# {escape_markdown(title)}"]
    if warnings:
        items = ("- **{}.** {}".format(*map(escape_markdown, warning)) for warning in warnings)
        parts += ["## Warnings", "\n".join(items), "## Model"]
    for block in blocks:
        parts.append(escape_markdown(block) if isinstance(block, str) else _render_table(block))
    parts += ["## Curves", *(f"![{name.removesuffix('.png')}]({name})" for name in images)]
    return "\n\n".join(parts) + "\n"


def escape_markdown(text: str) -> str:
    """Escape `text`, so that names such as `<script>`, `a|b` and `$x_1$` render literally."""
    text = re.sub(r"[\\`*_\[\]|$~#]", r"\\\g<0>", escape_controls(text))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _render_table(table: TextTable) -> str:
    rule = ["---" if index < table.text_columns else "---:" for index in range(len(table.header))]
    header, *rows = (
        [escape_markdown(cell.strip()) for cell in row] for row in [table.header, *table.rows]
    )
    lines = [f"| {' | '.join(row)} |" for row in [header, rule, *rows]]
    return "\n".join([f"## {escape_markdown(table.title)}", "", *lines])
