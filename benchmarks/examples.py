"""The iris and sine examples: the cold-cache run time, and median scores over ten seeds."""

import json
import os
import statistics
import tempfile
from pathlib import Path

from timing import CONFIGS, NNET, time_command


def main():
    with tempfile.TemporaryDirectory() as directory:
        os.environ.update(NNET_CACHE_DIR=f"{directory}/kernels", MPLCONFIGDIR=f"{directory}/fonts")
        seconds, _ = time_command(NNET, "train", CONFIGS / "iris.yaml", cwd=directory)
        print(f"first run, with empty kernel and font caches: {seconds:.1f} s")
        for name, metric in ("iris", "accuracy"), ("sine", "rmse"):
            results = []
            for seed in range(10):
                _, run = time_command(
                    NNET, "train", CONFIGS / f"{name}.yaml", f"seed={seed}", cwd=directory
                )
                results.append(json.loads(Path(directory, run.strip(), "metrics.json").read_text()))
            for split in "train", "validation", "test":
                median = statistics.median(result[split][metric] for result in results)
                print(f"{name} median {split} {metric}: {median:.4g}")


if __name__ == "__main__":
    main()
