"""Time and peak memory of each command, on a table of 18 mixed columns as it grows.

    python benchmarks/scaling.py [--rows 2000 20000 200000] [--preset fast] [--epochs 2]

Each measurement is one run in a new process, including start-up. Training is limited to `--epochs`
to expose the other costs. Needs Linux or macOS.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

from timing import NNET, time_command

WRITE_SCRIPT = """
import pathlib, sys, polars
sys.path.insert(0, sys.argv[1])
from tables import write_table
write_table(pathlib.Path("wide.csv"), int(sys.argv[2]))
wide = polars.read_csv("wide.csv", try_parse_dates=True)
table = wide.select(*wide.columns[::3], "label")
table.write_csv("table.csv")
table.write_parquet("table.parquet")
"""
PREDICT_SCRIPT = """
import nnfs_cli, polars
nnfs_cli.load("run").predict(polars.read_parquet("table.parquet"))
"""
FIT_SCRIPT = """
import sys, nnfs_cli, polars
table = polars.read_parquet("table.parquet")
model = nnfs_cli.NNetClassifier(preset=sys.argv[1], epochs=int(sys.argv[2]))
model.fit(table.drop("label"), table["label"])
"""
SWEEP_OVERRIDE = "sweep={parameters: {optimizer.learning_rate: [0.003, 0.01]}}"


def build_commands(preset, epochs):
    settings = [f"preset={preset}", f"training.epochs={epochs}"]
    return {
        "init": [NNET, "init", "table.csv", "--target", "label"],
        "check": [NNET, "check", "table.yaml", *settings],
        "train": [NNET, "train", "table.yaml", *settings, "--out", "run"],
        "NNetClassifier.fit": [sys.executable, "-c", FIT_SCRIPT, preset, str(epochs)],
        "eval": [NNET, "eval", "run"],
        "plot": [NNET, "plot", "run"],
        "predict, CSV": [NNET, "predict", "run", "table.csv", "-o", "out.csv"],
        "predict, Parquet": [NNET, "predict", "run", "table.parquet", "-o", "out.parquet"],
        "load(run).predict": [sys.executable, "-c", PREDICT_SCRIPT],
        "explain": [NNET, "explain", "run"],
        "explain --row": [NNET, "explain", "run", "--data", "table.csv", "--row", "1"],
        "export": [NNET, "export", "run", "-o", "model.onnx"],
        "cv, 2 folds": [NNET, "cv", "table.yaml", *settings, "--folds", "2"],
        "sweep, 2 trials": [NNET, "sweep", "table.yaml", *settings, SWEEP_OVERRIDE],
        "compare": [NNET, "compare", "run"],
        "trace": [NNET, "trace", "table.yaml", *settings],
        "gradcheck": [NNET, "gradcheck", "table.yaml", *settings],
    }


def measure_command(command, directory):
    """Return seconds, CPU seconds and peak MiB. Only `wait4` reports the peak per child."""
    start = time.perf_counter()
    with subprocess.Popen(
        command, cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as child:
        messages = child.stderr.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{command} failed:\n{messages}")
    peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak


def measure_commands(rows, commands):
    with tempfile.TemporaryDirectory() as directory:
        # Use a subprocess, because a child's peak memory starts at its parent's.
        time_command(sys.executable, "-c", WRITE_SCRIPT, sys.path[0], rows, cwd=directory)
        for name, command in commands.items():
            yield name, *measure_command(command, directory)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[2_000, 20_000, 200_000])
    parser.add_argument("--preset", default="fast")
    parser.add_argument("--epochs", type=int, default=2)
    arguments = parser.parse_args()
    commands = build_commands(arguments.preset, arguments.epochs)
    list(measure_commands(2000, commands))  # compiles the kernels
    print("| Rows | Job | Seconds | CPU seconds | Peak MiB |\n" + "|---" * 5 + "|")
    for rows in arguments.rows:
        for name, seconds, cpu, peak in measure_commands(rows, commands):
            print(f"| {rows:,} | {name} | {seconds:.2f} | {cpu:.2f} | {peak:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
