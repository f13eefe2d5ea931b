"""Test error and end-to-end time of nnet's presets, compared with CatBoost and RealMLP.

The directory holds NAME.train.csv and NAME.test.csv for each table, and a peers.csv with the
columns table, target and task. Results are appended to a file, so a long run can be resumed.
"""

import argparse
import io
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from timing import NNET, PEERS, time_command

PRESETS = ["fast", "balanced", "best"]
MODELS = ["realmlp", "catboost", *PRESETS]


def run_peer(peer, train, test, target, task, seed):
    script = PEERS / "table_model.py"
    seconds, output = time_command(sys.executable, script, peer, train, test, target, task, seed)
    return json.loads(output.splitlines()[-1]) | {"seconds": seconds}


def run_preset(preset, train, test, target, task, seed):
    """Return the test scores, and the total time of `nnet train` and `nnet predict`."""
    with tempfile.TemporaryDirectory() as directory:
        config, run = Path(directory, "config.yaml"), Path(directory, "run")
        dataset = {"path": str(train), "target": target, "task": task}
        config.write_text(json.dumps({"dataset": dataset, "split": {"train": 1}}))
        train_seconds, _ = time_command(
            NNET, "train", config, f"preset={preset}", f"seed={seed}", "--out", run
        )
        interval = ["--interval", 0.9] if task == "regression" else []
        predict_seconds, output = time_command(NNET, "predict", run, test, *interval)
    frame, y_true = pd.read_csv(io.StringIO(output)), pd.read_csv(test)[target]
    if task == "regression":
        scores = {
            "error": np.sqrt(np.mean((frame.prediction - y_true) ** 2)),
            "coverage": y_true.between(frame.lower, frame.upper).mean(),
        }
    else:
        probabilities = [frame.at[row, f"probability_{label}"] for row, label in y_true.items()]
        log_loss = -np.log(probabilities).mean()
        scores = {"error": (frame.prediction != y_true).mean(), "log_loss": log_loss}
    return scores | {"seconds": train_seconds + predict_seconds}


def print_report(results):
    def average_by_table(metric):
        means = results.pivot_table(metric, "table", "model").dropna(how="all")
        return means[[model for model in MODELS if model in means]]

    for metric, reference in ("error", "realmlp"), ("log_loss", "catboost"):
        means = average_by_table(metric)
        if reference in means:
            ratios = means.div(means[reference], axis=0)
            means.loc[f"relative to {reference}"] = np.exp(np.log(ratios).mean())
        print(f"\n{metric}, mean over seeds\n{means.to_string(float_format='{:.5g}'.format)}")
    if "coverage" in results:
        print(f"\ncoverage of 90% intervals\n{average_by_table('coverage').round(3).to_string()}")
    seconds = average_by_table("seconds")
    seconds.loc["total"] = seconds.sum()
    print(f"\nend-to-end seconds\n{seconds.round(1).to_string()}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=lambda text: Path(text).resolve())
    parser.add_argument("--models", nargs="+", default=MODELS, choices=MODELS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--results", type=Path, default=Path("runs/accuracy.jsonl"))
    options = parser.parse_args()

    options.results.touch()
    results = list(map(json.loads, options.results.read_text().splitlines()))
    completed = {(result["table"], result["model"], result["seed"]) for result in results}
    tables = pd.read_csv(options.directory / "peers.csv")[["table", "target", "task"]]
    for seed in options.seeds:
        for table, target, task in tables.drop_duplicates().to_numpy():
            files = [options.directory / f"{table}.{part}.csv" for part in ("train", "test")]
            for model in options.models:
                if (table, model, seed) not in completed:
                    run = run_preset if model in PRESETS else run_peer
                    scores = run(model, *files, target, task, seed)
                    results.append({"table": table, "model": model, "seed": seed} | scores)
                    with options.results.open("a") as file:
                        print(json.dumps(results[-1]), file=file)
    print_report(pd.DataFrame(results))


if __name__ == "__main__":
    main()
