"""Write a run's model as ONNX, after checking its outputs with onnxruntime."""

from pathlib import Path

from nnfs_cli.commands.predict import load_model
from nnfs_cli.pipeline.stored_rows import warn_if_ensemble_stores_rows
from nnfs_cli.store.migrations import follows_disclosure_rule
from nnfs_cli.store.run_directory import MODEL, write_file
from nnfs_cli.utils.errors import InputError, require_extra, warn


def export_run(run: Path, output_path: Path, threshold: str | None = None) -> float:
    """Export the model file of `run`, and return the maximum output difference in onnxruntime."""
    if output_path.suffix.lower() != ".onnx":
        raise InputError(f"{output_path}  must end in .onnx, such as -o model.onnx.")
    for module in ("onnx", "onnxruntime"):
        require_extra("onnx", module, "`nnet export`")
    from nnfs_cli.interop.onnx.check import check_export
    from nnfs_cli.interop.onnx.export import to_onnx

    predictor = load_model(run, threshold)
    content = to_onnx(predictor)
    difference = check_export(content, predictor)
    write_file(output_path, content)
    warn_if_ensemble_stores_rows(predictor.ensemble, str(output_path))
    if not follows_disclosure_rule(run / MODEL if run.is_dir() else run):
        warn(
            "training_rows_stored",
            f"An older nnet version trained {run}, so {output_path} can contain values of single "
            "training rows. Retrain before sharing the file.",
        )
    return difference
