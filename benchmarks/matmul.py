"""Training time with BLAS instead of the engine's matrix product, as a ratio."""

import sys
import time

import numpy as np
from workloads import STANDARD, sample_workloads

from nnfs_cli import Examples, Model, Trainer, Training

matmul = sys.modules["nnfs_cli.engine.matmul"]
DEFAULT_THRESHOLD, REPEATS = matmul.BLAS_MIN_DIMENSION, 5


def time_training(job, examples, blas_threshold):
    matmul.BLAS_MIN_DIMENSION = blas_threshold
    model = Model()
    for layer in job.get_layers():
        model.add(layer)
    model.set(loss=job.loss, optimizer=job.optimizer)
    training = Training(max(1, job.epochs // 5), batch_size=job.batch_size)
    trainer, start = Trainer(model, examples, None, training), time.perf_counter()
    while not trainer.is_finished:
        trainer.train_slice()
    return time.perf_counter() - start


if __name__ == "__main__":
    for job in [*STANDARD, *sample_workloads(10, seed=0)]:
        examples = Examples(*job.make_data())
        pairs = [
            [time_training(job, examples, threshold) for threshold in (DEFAULT_THRESHOLD, 0)]
            for _ in range(REPEATS)
        ]
        engine, blas = np.median(pairs, axis=0)
        print(f"{blas / engine:5.2f}  {job.name}: {job}")
