"""Commands that evaluate and inspect finished runs."""

import json
import math
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from nnfs_cli.cli.arguments import AsJson, FileSettings, Run, Threshold, make_argument, make_option
from nnfs_cli.cli.terminal import print_lines, print_message, print_result
from nnfs_cli.utils.errors import InputError, record_warnings


def evaluate(
    run: Run,
    settings: FileSettings = None,
    data: Annotated[
        Path | None,
        make_option("FILE", "Score this labelled table or image directory. - is standard input."),
    ] = None,
    as_json: AsJson = False,
    threshold: Threshold = None,
) -> None:
    """Score a run's model on its splits, or on another table."""
    from nnfs_cli.commands.evaluate import evaluate_file, evaluate_run
    from nnfs_cli.reports.summary import describe_result, has_leakage, tabulate_details
    from nnfs_cli.store import RunDirectory
    from nnfs_cli.store.stored_warnings import convert_warnings, read_warnings

    directory = RunDirectory.open(run)
    if settings and not data:
        raise InputError(f"{settings[0]}  is unexpected. To score a table, pass --data FILE.")
    stored = read_warnings(directory)
    with record_warnings() as raised:
        if data:
            result = evaluate_file(directory, data, threshold, settings or [])
        else:
            result = evaluate_run(directory, threshold)
    # Reloading the training table emits some stored warnings again, unredacted.
    already_shown = [] if data else convert_warnings(directory, raised)
    for warning in stored:
        if warning not in already_shown:
            print_lines(f"Warning from training: {warning.message}", color="yellow")
    if as_json:
        print(json.dumps(result.scores, indent=2))
    else:
        print_result(*describe_result(result, has_leakage(stored)), *tabulate_details(result))


class Format(StrEnum):
    PNG = "png"
    SVG = "svg"


def plot(
    runs: Annotated[list[Path], make_argument("RUN...", "One run, or several to overlay.")],
    out: Annotated[
        Path | None, make_option("DIR", "Output directory. Default: the first run directory.")
    ] = None,
    keep: Annotated[
        list[str] | None,
        make_option("COLUMN", "Include this column's values in report.html. May be repeated."),
    ] = None,
    file_format: Annotated[
        Format,
        make_option(
            "png|svg", "The figures' format. Default: png.", "--format", case_sensitive=False
        ),
    ] = Format.PNG,
    animate: Annotated[
        bool,
        typer.Option("--animate", help="Also write learning.gif, for a run of one or two inputs."),
    ] = False,
    data: Annotated[
        Path | None, make_option("FILE", "A copy of the training data, if the original has moved.")
    ] = None,
) -> None:
    """Write a run's figures and report.html, or overlay several runs."""
    from nnfs_cli.commands.plot import plot_runs
    from nnfs_cli.store import RunDirectory

    directories = [RunDirectory.open(run) for run in runs]
    for path in plot_runs(directories, out, keep or [], file_format.value, animate, data):
        print(path)


def explain(
    run: Run,
    settings: FileSettings = None,
    data: Annotated[
        Path | None, make_option("FILE", "A labeled table to explain on. With --row, any table.")
    ] = None,
    row: Annotated[
        int | None, make_option("N", "Explain this row of --data. The first is 1.")
    ] = None,
    out: Annotated[
        Path | None, make_option("DIR", "Output directory for figures. Default: the run directory.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Compute permutation importance, or one row's SHAP values."""
    if data is not None and row is not None:
        _explain_row(run, data, row, out, settings or [], as_json)
    elif row is not None or (settings and data is None):
        raise InputError(
            "--row N and KEY=VALUE require --data. To explain a row, pass --data FILE --row N."
        )
    else:
        _rank_columns(run, data, out, settings or [], as_json)


def _explain_row(
    run: Path, data: Path, row: int, out: Path | None, settings: list[str], as_json: bool
) -> None:
    from nnfs_cli.commands.explain import explain_row
    from nnfs_cli.reports.explanations import SHAP_EXPLANATION, tabulate_attributions

    outputs, figure = explain_row(run, data, row, out, settings)
    if as_json:
        payload = {
            output.output: {
                "base": output.base,
                "effects": {item.column: item.effect for item in output.attributions},
                "total": output.total,
            }
            for output in outputs
        }
        print(json.dumps(payload, indent=2))
    else:
        print_result(*(tabulate_attributions(row, output) for output in outputs), SHAP_EXPLANATION)
    print_message(f"Wrote {figure}.")


def _rank_columns(
    run: Path, data: Path | None, out: Path | None, settings: list[str], as_json: bool
) -> None:
    from nnfs_cli.commands.explain import explain_run
    from nnfs_cli.reports.explanations import describe_importances, tabulate_terms
    from nnfs_cli.store import RunDirectory

    explainer, importances, words, figures = explain_run(
        RunDirectory.open(run), out, data, settings
    )
    if as_json:
        ranking: dict[str, dict] = {
            column.name: {"importance": value, "margin": None if math.isnan(margin) else margin}
            for column, value, margin in importances
        }
        for name, top_words in words.items():
            ranking[name]["words"] = top_words.words_by_output
        print(json.dumps(ranking, indent=2))
    else:
        term_tables = map(tabulate_terms, words.values())
        print_result(*describe_importances(explainer, importances), *term_tables)
    print_message(f"Wrote {' and '.join(map(str, figures))}.")


def compare(
    runs: Annotated[
        list[Path] | None,
        make_argument("[RUN]...", "The runs to rank. Default: every run in runs/."),
    ] = None,
    metric: Annotated[
        str | None,
        make_option(
            "NAME", "The metric to rank by. Default: log_loss; for regression, deviance or rmse."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Rank runs by validation score, with the settings that differ."""
    from nnfs_cli.commands.compare import compare_runs
    from nnfs_cli.reports.experiments import tabulate_runs

    comparisons = compare_runs(runs or [], metric)
    if as_json:
        print(json.dumps(list(map(asdict, comparisons)), indent=2))
    else:
        print_result(*map(tabulate_runs, comparisons))
