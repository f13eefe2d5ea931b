"""nnet's speed against JAX, PyTorch and scikit-learn: medians of interleaved runs, in float32.

Each ratio is the peer's time divided by nnet's. Use an idle machine.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import torch
from peers import train_jax, train_sklearn, train_torch
from timing import CONFIGS, NNET, PEERS, time_command
from workloads import STANDARD, sample_workloads

from nnfs_cli import Model

TRAINERS = {"JAX": train_jax, "PyTorch": train_torch, "scikit-learn": train_sklearn}
TASKS = {"categorical_crossentropy": "classification", "binary_crossentropy": "multilabel"}


def run_interleaved(candidates, rounds, reduce=np.median):
    """Call the `candidates` in turn for `rounds`, and reduce their results with `reduce`."""
    results = [[candidate() for candidate in candidates.values()] for _ in range(rounds)]
    return dict(zip(candidates, reduce(results, axis=0), strict=True))


def make_nnet_trainer(job, x, y, directory, *overrides):
    """Return a function that runs `nnet train`, and returns `train_seconds` and the final loss."""
    targets = pl.from_numpy(y.reshape(len(y), -1)).rename(lambda name: f"y_{name}")
    pl.from_numpy(x).hstack(targets).write_parquet(directory / "rows.parquet")
    task = TASKS.get(job.loss, "regression")
    config = {
        "dataset": {"path": "rows.parquet", "target": targets.columns, "task": task},
        "split": {"train": 1},
        "preprocess": {"features": "none", "target": "none"},
        "layers": job.get_layers(),
        "loss": job.loss,
        "optimizer": job.optimizer,
        "training": {"epochs": job.epochs, "batch_size": job.batch_size, "print_every": job.epochs},
    }
    if job.name == "sine":  # in a table, an evenly spaced column might be inferred as a row index
        config["dataset"] = {"type": "sine", "samples": job.rows}
    (directory / "config.yaml").write_text(json.dumps(config))

    def time_training():
        _, output = time_command(NNET, "train", "config.yaml", *overrides, cwd=directory)
        run = directory / output.strip()
        seconds = json.loads((run / "metrics.json").read_text())["train_seconds"]
        return seconds, pl.read_csv(run / "history.csv")["train_loss"][-1]

    return time_training


def make_trainers(job, peers, directory):
    x, y = job.make_data()
    candidates = {"nnet": make_nnet_trainer(job, x, y, directory)}
    for name in peers:
        candidates[name] = TRAINERS[name].make_trainer(job, x, y, np.random.default_rng(0))
    return candidates


def measure_peak_flops(size=3072):
    """Return the FLOP/s of a large matrix product on all cores."""
    a, b, out = np.random.default_rng(0).standard_normal((3, size, size), np.float32)
    return 2 * size**3 / min(timeit.repeat(partial(np.matmul, a, b, out), number=1, repeat=5))


def count_weights(job):
    return np.multiply(job.widths[:-1], job.widths[1:])


def count_flops(job):
    """Count three matrix products per layer, except that the first has no input gradient."""
    return 2 * job.rows * job.epochs * (3 * count_weights(job).sum() - count_weights(job)[0])


def compare_workloads(directory, options):
    for job in STANDARD:
        results = run_interleaved(make_trainers(job, TRAINERS, directory), options.rounds)
        nnet_seconds = results["nnet"][0]
        print(f"{job.name}: {job}")
        for name, (seconds, loss) in results.items():
            ratio = seconds / nnet_seconds
            print(f"  {name:14}{seconds:8.3f} s {ratio:8.2f}x   final loss {loss:.3g}")


def measure_best_round(job, peers, directory, rounds):
    """Return nnet's fraction of peak FLOP/s, then each library's minimum seconds and loss.

    The minimum is robust on a shared host, whose speed can halve within a second.
    """
    candidates = make_trainers(job, peers, directory)
    candidates["sgemm"] = lambda: (1 / measure_peak_flops(1536), 0)
    *results, (operation_seconds, _) = run_interleaved(candidates, rounds, np.min).values()
    return count_flops(job) * operation_seconds / results[0][0], *results


def measure_efficiency(directory, options):
    for job in STANDARD[1:]:
        efficiency, (seconds, _) = measure_best_round(job, [], directory, options.rounds)
        peak = count_flops(job) / seconds / efficiency
        print(f"{job.name}: {efficiency:.0%} of {peak / 1e9:.0f} GFLOP/s")


def compare_random_workloads(directory, options):
    """The target per workload is twice JAX's speed, or 85% of the peak."""
    ratios, met_count = [], 0
    for job in sample_workloads(options.count, options.seed):
        best = measure_best_round(job, ["JAX"], directory, options.rounds)
        efficiency, (seconds, loss), (jax_seconds, jax_loss) = best
        ratios.append(jax_seconds / seconds)
        met_count += ratios[-1] >= 2 or efficiency >= 0.85
        speed = f"{ratios[-1]:6.2f}x {efficiency:4.0%} {seconds:.3f} s"
        print(f"{speed}  losses {loss:.3g} {jax_loss:.3g}  {job.name}: {job}", flush=True)
    mean = statistics.geometric_mean(ratios)
    print(f"geometric mean {mean:.2f}x, worst {min(ratios):.2f}x; {met_count} meet the target")


def measure_contention(directory, options):
    """Compare all threads with one thread, while another process occupies a core."""
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy_process:
        try:
            for job in STANDARD[1:]:
                job = replace(job, epochs=max(job.epochs // 4, 2))
                trainer = partial(make_nnet_trainer, job, *job.make_data(), directory)
                candidates = {"all": trainer(), "one": trainer("training.threads=1")}
                (parallel, _), (serial, _) = run_interleaved(candidates, options.rounds).values()
                times = f"all threads {parallel:.3f} s, one {serial:.3f} s"
                print(f"{job.name:6} {times}, {serial / parallel:.2f}x")
        finally:
            busy_process.kill()


def compare_commands(directory, options):
    def make_timer(*command):
        return lambda: time_command(*command, cwd=directory)[0]

    print(f"nnet --help: {run_interleaved({'': make_timer(NNET, '--help')}, 9)['']:.3f} s")
    for name in "iris", "sine":
        candidates = {"nnet": make_timer(NNET, "train", CONFIGS / f"{name}.yaml")}
        candidates["nnet"]()
        for peer in "jax", "torch", "sklearn":
            candidates[peer] = make_timer(sys.executable, PEERS / "end_to_end.py", peer, name)
        results = run_interleaved(candidates, options.rounds)
        print(
            name,
            *(f"{k} {s:.2f} s ({s / results['nnet']:.2f}x)" for k, s in results.items()),
            sep="  ",
        )


def compare_prediction(directory, options):
    job = replace(STANDARD[2], rows=1_000_000)
    (x, y), short_job = job.make_data(), replace(job, rows=1024, epochs=1)
    model = Model()
    for layer in job.get_layers():
        model.add(layer)
    model.set(loss=job.loss)
    model.train(x[:1024], y[:1024], epochs=1)
    network = train_torch.fit(short_job, x[:1024], y[:1024])[0].eval()

    @torch.inference_mode()
    def predict_torch(rows):  # in chunks that fit the cache, which is much faster
        rows = torch.from_numpy(rows)
        if len(rows) <= 4096:
            return network(rows).argmax(1).numpy()
        return torch.cat([network(chunk).argmax(1) for chunk in rows.split(4096)]).numpy()

    predictors = {
        "nnet": model.predict,
        "PyTorch": predict_torch,
        "scikit-learn": train_sklearn.fit(short_job, x[:1024], y[:1024]).predict,
    }

    def time_prediction(predict, rows, calls):
        time.sleep(0.3)  # the previous library's threads may still be spinning
        return timeit.timeit(partial(predict, rows), number=calls) / calls

    peak = measure_peak_flops()
    for rows, calls in (x[:1], 5000), (x, 1):
        candidates = {
            name: partial(time_prediction, f, rows, calls) for name, f in predictors.items()
        }
        results = run_interleaved(candidates, options.rounds + 2)
        efficiency = 2 * len(rows) * count_weights(job).sum() / results["nnet"] / peak
        print(f"{len(rows):,} rows; {efficiency:.0%} of the peak")
        for name, seconds in results.items():
            print(f"  {name:14}{seconds * 1000:10.4f} ms {seconds / results['nnet']:6.2f}x")


def main():
    parts = {
        "workloads": compare_workloads,
        "shares": measure_efficiency,
        "stacks": compare_random_workloads,
        "busy": measure_contention,
        "commands": compare_commands,
        "predicting": compare_prediction,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seed", type=int, default=1, help="seeds the random architectures")
    parser.add_argument("--count", type=int, default=40, help="number of random architectures")
    options = parser.parse_args()
    for name in options.parts:
        print(f"\n== {name}")
        with tempfile.TemporaryDirectory() as directory:
            parts[name](Path(directory), options)


if __name__ == "__main__":
    main()
