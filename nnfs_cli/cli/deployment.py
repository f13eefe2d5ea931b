"""Commands that apply or export a trained model."""

import sys
from pathlib import Path
from typing import Annotated

from nnfs_cli.cli.arguments import FileSettings, Run, Threshold, make_argument, make_option
from nnfs_cli.cli.terminal import print_message
from nnfs_cli.utils.errors import require_extra


def predict(
    run: Run,
    file: Annotated[
        Path,
        make_argument(
            "FILE",
            "A table with the model's columns (- is standard input), an image or a directory.",
        ),
    ],
    settings: FileSettings = None,
    out: Annotated[
        Path | None,
        make_option(
            "FILE",
            "A .csv, .parquet or .jsonl file. Default: CSV on standard output.",
            "--out",
            "-o",
        ),
    ] = None,
    keep: Annotated[
        list[str] | None, make_option("COLUMN", "Copy this column, such as an id. May be repeated.")
    ] = None,
    threshold: Threshold = None,
    interval: Annotated[
        float | None,
        make_option(
            "COVERAGE", "For regression, add a prediction interval with this coverage, such as 0.9."
        ),
    ] = None,
    reasons: Annotated[
        int | None, make_option("K", "Add each row's K largest SHAP values and their columns.")
    ] = None,
) -> None:
    """Predict each row of a table, or each image, in order."""
    from nnfs_cli.commands.predict import check_output_path, load_model, predict_file
    from nnfs_cli.store.predictions import save_predictions, write_csv

    predictor = load_model(run, threshold, needs_background=bool(reasons))
    chunks = predict_file(predictor, file, keep or [], interval, settings or [], reasons)
    if out is None:
        write_csv(chunks, sys.stdout.buffer)
    else:
        check_output_path(out, file, run)
        save_predictions(chunks, out)
        print_message(f"Wrote {out}.")


def serve(
    run: Run,
    host: Annotated[
        str, make_option("ADDRESS", "Default: 127.0.0.1. With 0.0.0.0, other hosts can connect.")
    ] = "127.0.0.1",
    port: Annotated[
        int, make_option("NUMBER", "Default: 8000. 0 selects a free port.", min=0, max=65535)
    ] = 8000,
) -> None:
    """Serve predictions over HTTP."""
    for module in ("starlette", "uvicorn"):
        require_extra("serve", module, "Serving")
    print_message(f"Loading {run}.")  # the imports take seconds on a slow machine

    from nnfs_cli.serving.server import serve_model
    from nnfs_cli.store import load

    def print_url(url: str) -> None:
        print(url, flush=True)
        print_message(f"POST records to {url}/predict. /openapi.json describes them. Ctrl-C stops.")

    serve_model(load(run), host, port, print_url)


def export(
    run: Run,
    out: Annotated[Path, make_option("FILE", "The .onnx file to write. Required.", "--out", "-o")],
    threshold: Threshold = None,
) -> None:
    """Write a run's model as ONNX, preprocessing included."""
    from nnfs_cli.commands.export import export_run

    difference = export_run(run, out, threshold)
    print_message(
        f"Checked in onnxruntime on synthetic rows: within {difference:.1e} of `nnet predict`."
    )
    print(out)
