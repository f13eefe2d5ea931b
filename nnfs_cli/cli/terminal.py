"""Terminal output. Results go to standard output, and messages to standard error."""

import codecs
import logging
import os
import sys
import textwrap
from typing import TextIO

import typer

from nnfs_cli.reports.text import TextTable, escape_controls, truncate_name
from nnfs_cli.utils.errors import quote_argument

COLUMN_PADDING = 2
MAX_NAME_LENGTH = 32
DEFAULT_WIDTH, PIPED_WIDTH = 80, 100
GLOBAL_OPTIONS: list[object] = []  # repeated in suggested commands


def print_message(text: str = "", color: str | None = None) -> None:
    """Print `text` to standard error, ignoring write errors from a closed stream."""
    text = "\n".join(map(escape_controls, text.split("\n")))
    if color and sys.stderr.isatty() and not os.environ.get("NO_COLOR"):
        text = typer.style(text, fg=color)
    try:
        print(text, file=sys.stderr, flush=True)
    except OSError:
        discard_stream(sys.stderr)


def configure_logging() -> None:
    class MessageHandler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            print_message(record.getMessage())

    log = logging.getLogger("nnfs_cli")
    log.setLevel(logging.INFO)
    log.addHandler(MessageHandler())


def prepare_streams(platform: str = sys.platform) -> None:
    """Configure standard output and standard error to accept any Unicode text."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed by the shell, as with `>&-`
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
        stream = getattr(sys, name)
        if codecs.lookup(stream.encoding).name != "utf-8":
            # Windows defaults to a legacy code page for pipes and files.
            use_utf8 = platform == "win32" and not os.environ.get("PYTHONIOENCODING")
            stream.reconfigure(encoding="utf-8" if use_utf8 else None, errors="backslashreplace")


def discard_stream(stream: TextIO) -> None:
    """Redirect the broken `stream` to the null device, so that the flush at exit succeeds."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def format_command(*words: object) -> str:
    return " ".join(map(quote_argument, ["nnet", *GLOBAL_OPTIONS, *words]))


def suggest_command(*words: object) -> None:
    print_message(f"Next: {format_command(*words)}", color="cyan")


def print_result(*blocks: str | TextTable) -> None:
    """Print `blocks` to standard output."""
    print(format_blocks(*blocks, stream=sys.stdout))


def print_lines(*lines: str | TextTable, color: str | None = None) -> None:
    """Print `lines` to standard error, word-wrapped for a terminal."""
    print_message("\n".join(map(format_blocks, lines)), color)


def format_blocks(*blocks: str | TextTable, stream: TextIO | None = None) -> str:
    """Format `blocks` for `stream` (default: standard error), separated by blank lines."""
    stream = stream or sys.stderr
    return "\n\n".join(
        _format_table(block, stream)
        if isinstance(block, TextTable)
        else _wrap_text(escape_controls(block), stream)
        for block in blocks
    )


def get_terminal_width(stream: TextIO) -> int:
    """Return the width of `stream`. `shutil.get_terminal_size` queries only standard output."""
    try:
        return os.get_terminal_size(stream.fileno()).columns or DEFAULT_WIDTH
    except OSError:
        return DEFAULT_WIDTH


def _wrap_text(text: str, stream: TextIO, indent: int = 0) -> str:
    """Word-wrap `text` if `stream` is a terminal.

    Piped output is not wrapped, so that `grep` matches whole lines. The exception is a table's last
    column, if `indent` is under half of PIPED_WIDTH.
    """
    if not (stream.isatty() or 0 < indent < PIPED_WIDTH / 2):
        return text
    width = max((get_terminal_width(stream) if stream.isatty() else PIPED_WIDTH) - indent, 12)
    lines = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
    return "\n".join(lines)


def _format_table(table: TextTable, stream: TextIO) -> str:
    """Format `table` as plain text. Only a final text column wraps; no number is truncated."""
    from rich.cells import cell_len
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    rows = [table.header, *table.rows]
    cells = [[truncate_name(cell, MAX_NAME_LENGTH) for cell in row] for row in rows]
    if table.text_columns == len(table.header):
        widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
        indent = sum(widths[:-1]) + COLUMN_PADDING * len(widths)
        for row, row_cells in zip(rows, cells, strict=True):
            row_cells[-1] = _wrap_text(escape_controls(row[-1]), stream, indent)

    layout = Table(box=None, show_header=False, padding=(0, 0, 0, COLUMN_PADDING))
    for index in range(len(table.header)):
        layout.add_column(justify="left" if index < table.text_columns else "right")
    for row_cells in cells:
        layout.add_row(*map(Text, row_cells))  # Text, so that brackets are not parsed as markup
    # Without a height, Rich uses 80 columns if TERM=dumb.
    rendered = Console(width=sys.maxsize, height=1).render_lines(layout, pad=False)
    lines = ["".join(segment.text for segment in line).rstrip() for line in rendered]
    rule = " " * COLUMN_PADDING + "-" * (max(map(cell_len, lines)) - COLUMN_PADDING)
    return "\n".join([escape_controls(table.title), lines[0], rule, *lines[1:]])
