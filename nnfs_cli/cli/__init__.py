"""The `nnet` command line. Commands import their implementations lazily, so `--help` is fast."""

import gc
import importlib.util
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from nnfs_cli import __version__
from nnfs_cli.cli import configs, deployment, runs, training
from nnfs_cli.cli.arguments import make_option
from nnfs_cli.cli.boundary import report_errors
from nnfs_cli.cli.help import PlainCommand
from nnfs_cli.cli.terminal import GLOBAL_OPTIONS, configure_logging, prepare_streams
from nnfs_cli.utils.errors import InputError

app = typer.Typer(
    name="nnet",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Rich's help pages double the start-up time
    context_settings={"help_option_names": ["-h", "--help"]},
)

COMMANDS: dict[str, Callable[..., None]] = {
    "init": configs.init,
    "check": configs.check,
    "train": training.train,
    "resume": training.resume,
    "eval": runs.evaluate,
    "plot": runs.plot,
    "predict": deployment.predict,
    "serve": deployment.serve,
    "explain": runs.explain,
    "export": deployment.export,
    "cv": training.cv,
    "sweep": training.sweep,
    "compare": runs.compare,
    "gradcheck": configs.gradcheck,
    "trace": configs.trace,
    "schema": configs.schema,
}
for name, command in COMMANDS.items():
    app.command(name, cls=PlainCommand)(report_errors()(command))


def _import_custom_components(path: Path) -> None:
    """Import custom components from `path`, which only --code or NNET_CODE can set.

    A config or run directory from another user therefore cannot execute code.
    """
    spec = importlib.util.spec_from_file_location(f"nnet_code_{path.stem}", path)
    if not (path.is_file() and spec and spec.loader):
        raise InputError(f"--code {path}  is not a Python file. Pass a path such as my_layers.py.")
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f":{frame.lineno}" for frame in frames if frame.filename == spec.origin]
        raise InputError(f"{path}{''.join(lines[-1:])}  {type(error).__name__}: {error}") from error


def _show_version(requested: bool) -> None:
    if requested:
        typer.echo(f"nnet {__version__}")
        raise typer.Exit


@app.callback()
@report_errors()
def nnet(
    code: Annotated[
        Path | None,
        make_option(
            "FILE",
            "Import custom components from a Python file. Or set NNET_CODE.",
            envvar="NNET_CODE",
            show_envvar=False,
        ),
    ] = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Train neural networks from YAML files.

    \b
    Try an example:  nnet init iris && nnet train iris.yaml
    Or your table:   nnet init houses.csv --target price
    """
    GLOBAL_OPTIONS[:] = ["--code", code] if code else []
    if code:
        _import_custom_components(code)


def main() -> None:
    # Imports dominate short commands. Raise the threshold, and freeze at exit, so that the garbage
    # collector does not rescan the imported modules.
    gc.set_threshold(200_000)
    prepare_streams()
    configure_logging()
    try:
        with report_errors():  # also covers --help and --version
            app(prog_name="nnet")
    except typer.Exit as failure:
        sys.exit(failure.exit_code)
    finally:
        gc.freeze()
