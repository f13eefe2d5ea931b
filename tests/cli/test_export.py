from pathlib import Path

import numpy as np
import onnxruntime

import nnfs_cli


def test_export_works_without_source_file(nnet, train_houses, houses):
    run = train_houses("sold")
    Path("houses.csv").unlink()
    result = nnet("export", run, "-o", "model.onnx")
    assert result.stdout == "model.onnx\n" and "Checked in onnxruntime" in result.stderr

    columns = {name: houses[name].to_numpy() for name in ("area", "town", "garden")}
    (labels,) = onnxruntime.InferenceSession("model.onnx").run(["prediction"], columns)
    assert np.array_equal(labels, nnfs_cli.load(run).predict(houses))
