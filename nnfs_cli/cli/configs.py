"""Commands that create or inspect a config, without training."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from nnfs_cli.cli.arguments import ConfigFile, Overrides, make_argument, make_option
from nnfs_cli.cli.terminal import print_lines, print_result, suggest_command
from nnfs_cli.utils.errors import InputError, JobError, require_extra


def init(
    source: Annotated[
        str, make_argument("NAME|PATH", "An example, such as iris, or your table or images.")
    ],
    settings: Annotated[
        list[str] | None,
        make_argument("[KEY=VALUE]...", "Settings for a table, such as dataset.encoding=cp1252"),
    ] = None,
    target: Annotated[
        list[str] | None, make_option("COLUMN", "The table's column to predict. May be repeated.")
    ] = None,
    out: Annotated[
        Path | None,
        make_option("FILE", "The config to write. Default: ./NAME.yaml.", "--out", "-o"),
    ] = None,
) -> None:
    """Write an example config, or a config for your table or images."""
    from nnfs_cli.commands.example_configs import list_examples, write_example

    is_directory = Path(source).is_dir() and source not in list_examples()  # ./digits is a path
    if not (target or settings or Path(source).is_file() or is_directory):
        path = write_example(source, out)
    else:
        from nnfs_cli.commands.config_template import write_template
        from nnfs_cli.reports.summary import describe_data, tabulate_columns

        path, plan, suggestions = write_template(Path(source), target or [], settings or [], out)
        columns = tabulate_columns(plan.data.summaries)
        print_lines(columns, "", *describe_data(plan.data), *suggestions)
    print(path)
    suggest_command("train", path)


def check(config: ConfigFile, overrides: Overrides = None) -> None:
    """Show the resolved config, layers and columns, without training."""
    from nnfs_cli.commands.saved_run import describe_plan
    from nnfs_cli.config import dump_config, load_raw_config
    from nnfs_cli.pipeline.plan import make_plan
    from nnfs_cli.reports.summary import tabulate_columns, tabulate_layers

    plan = make_plan(load_raw_config(config, overrides or []))
    print(dump_config(plan.config))
    layers = tabulate_layers(plan.config, plan.data.encoder)
    print_result(tabulate_columns(plan.data.summaries), layers, describe_plan(plan))
    suggest_command("train", config, *overrides or [])


def schema() -> None:
    """Print the JSON Schema of configs, for editors."""
    from nnfs_cli.config.schema import build_config_schema

    print(json.dumps(build_config_schema(), indent=2))


def gradcheck(
    config: ConfigFile,
    overrides: Overrides = None,
    against: Annotated[
        Literal["torch"] | None, make_option("torch", "Also compare with PyTorch's autograd.")
    ] = None,
) -> None:
    """Compare the network's gradients with finite differences."""
    from nnfs_cli.commands.gradcheck import build_model_and_batch
    from nnfs_cli.config import load_raw_config
    from nnfs_cli.engine import interpreted
    from nnfs_cli.reports.gradcheck import tabulate_gradient_checks, tabulate_torch_check
    from nnfs_cli.training.gradcheck import check_gradients

    if against:
        require_extra("torch", "torch", "`--against torch`")
    raw_config = load_raw_config(config, overrides or [])
    model, batch = build_model_and_batch(raw_config)
    with interpreted(raw_config.to_partial_config().training.mode == "interpreted"):
        checks = check_gradients(model, batch.features, batch.targets, batch.weights)

    print_result(tabulate_gradient_checks(checks, len(batch.features)))
    errors = []
    if failed := [check.name for check in checks if not check.passed]:
        errors.append(f"The gradients of {', '.join(failed)} do not match.")
    if not all(check.replay_matches for check in checks):
        errors.append(
            "A replayed step differs from the eager step, so a @kernel_component computes "
            "outside kernels. Declare the class with @component."
        )
    if against:
        from nnfs_cli.interop.torch_reference import compare_with_torch

        result = compare_with_torch(model, batch.features, batch.targets, batch.weights)
        print()
        print_result(tabulate_torch_check(result.loss, result.torch_loss, result.differences))
        if not result.is_close:
            errors.append("The loss or the gradients do not match PyTorch's.")
    if errors:
        raise JobError("\n".join(errors))
    print("\nAll gradients match.")


def trace(
    config: ConfigFile,
    overrides: Overrides = None,
    rows: Annotated[
        int | None, make_option("N", "The first N training rows. Default: 1.", min=1)
    ] = None,
    row: Annotated[
        list[int] | None,
        make_option("N", "This row of the table. The first is 1. May be repeated.", min=1),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every value as JSON.")] = False,
) -> None:
    """Show one training step, with every value and equation."""
    from nnfs_cli.commands.trace import trace_config
    from nnfs_cli.config import load_raw_config
    from nnfs_cli.reports.trace import format_trace, format_trace_json

    if rows and row:
        raise InputError(
            f"--rows {rows} and --row {row[0]} are mutually exclusive. Pass only one option."
        )
    traced = trace_config(load_raw_config(config, overrides or []), rows or 1, row or ())
    text = (format_trace_json if as_json else format_trace)(traced.trace, traced.rows)
    print_lines(*traced.notes)
    print(text)
