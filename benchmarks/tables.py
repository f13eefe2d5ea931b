"""Time and peak memory from a CSV of 50 mixed columns to encoded training arrays.

    python benchmarks/tables.py [--rows 100000 1000000] [--repeats 3]

Each run is a new process, and the jobs are interleaved. Seconds are medians and exclude imports.
The last job encodes the file chunk by chunk, as `nnet predict` does. Needs Linux or macOS.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

JOBS = ("pandas + scikit-learn", "nnet", "nnet, not compacted", "nnet, in chunks")


def write_table(path, rows):
    import numpy as np
    import polars as pl

    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        for start in range(0, rows, 100_000):
            n = min(100_000, rows - start)

            def sample_levels(count, n=n):
                return "level_" + pl.Series(rng.integers(count, size=n)).cast(pl.String)

            def sample_nullable(n=n):
                values = np.where(rng.random(n) < 0.05, np.nan, rng.normal(size=n).round(3))
                return pl.Series(values, nan_to_null=True)

            days = [rng.integers(18_000, 20_000, n, dtype=np.int32) for _ in range(2)]
            columns = {
                "id": "C" + pl.Series(np.arange(start, start + n)).cast(pl.String),
                **{f"real_{i}": rng.normal(50, 20, n).round(4) for i in range(18)},
                **{f"integer_{i}": rng.integers(1000, size=n) for i in range(8)},
                **{f"nullable_{i}": sample_nullable() for i in range(5)},
                **{f"few_{i}": sample_levels(3 + i % 4) for i in range(8)},
                **{
                    f"many_{i}": sample_levels(count)
                    for i, count in enumerate((20, 100, 500, 2000))
                },
                **{f"flag_{i}": rng.random(n) < 0.3 for i in range(3)},
                **{f"date_{i}": pl.Series(day).cast(pl.Date) for i, day in enumerate(days)},
                "label": sample_levels(3),
            }
            pl.DataFrame(columns).write_csv(file, include_header=start == 0)


def load_job(job):
    """Import what the job needs, and return the function to time."""
    if job == JOBS[0]:
        from peers.table_reading import preprocess_csv

        return preprocess_csv

    from nnfs_cli.data.io import compaction
    from nnfs_cli.data.io.files import load_dataset, read_chunks
    from nnfs_cli.data.settings import Dataset, Preprocess, Split
    from nnfs_cli.pipeline.preparation import prepare_dataset
    from nnfs_cli.preprocessing.encoder import Encoder
    from nnfs_cli.store.serialization import deserialize, serialize

    if job == JOBS[2]:
        compaction.MIN_COMPACTION_CELLS = float("inf")

    def fit_encoder(path):
        dataset, split = Dataset(path=path, target="label"), Split()
        table = load_dataset(dataset, split, 0)
        encoder = prepare_dataset(table, dataset, split, Preprocess(), 0).encoder
        path.with_suffix(".json").write_text(json.dumps(serialize(encoder)))

    def encode_chunks(path):
        encoder = deserialize(Encoder, json.loads(path.with_suffix(".json").read_text()))
        for chunk in read_chunks(path):
            encoder.transform(chunk)

    return encode_chunks if job == JOBS[3] else fit_encoder


def run_job(job, path):
    function = load_job(job)
    start = time.perf_counter()
    function(path)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps([seconds, peak / (2**20 if sys.platform == "darwin" else 2**10)]))


def run_subprocess(*arguments):
    command = [sys.executable, __file__, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def compare_jobs(rows, repeats):
    runs = {job: [] for job in JOBS}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        run_subprocess("--job", "write", "--path", path, "--rows", rows)
        for job in JOBS * repeats:
            runs[job].append(json.loads(run_subprocess("--job", job, "--path", path)))
    medians = {job: [statistics.median(x) for x in zip(*runs[job], strict=True)] for job in JOBS}
    for job, (seconds, peak) in medians.items():
        ratio = seconds / medians[JOBS[0]][0]
        print(f"| {rows:,} | {job} | {seconds:.2f} | {ratio:.2f} | {peak:,.0f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--job", help=argparse.SUPPRESS)
    parser.add_argument("--path", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.job == "write":
        write_table(arguments.path, arguments.rows[0])
    elif arguments.job:
        run_job(arguments.job, arguments.path)
    else:
        print("| Rows | Job | Seconds | Ratio to the peer's time | Peak MiB |\n" + "|---" * 5 + "|")
        for rows in arguments.rows:
            compare_jobs(rows, arguments.repeats)


if __name__ == "__main__":
    main()
