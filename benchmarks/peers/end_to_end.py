"""A peer's equivalent of `nnet train` on iris or sine: load, train, score and plot two PNGs.

Usage: end_to_end.py PEER WORKLOAD. Only that peer's libraries are imported.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

sys.path.insert(0, str(Path(__file__).parents[1]))
from workloads import STANDARD


def fit_jax(job, x, y):
    import jax
    import train_jax

    initial = train_jax.initialize_parameters(job, np.random.default_rng(0))
    parameters, losses = train_jax.make_training_loop(job)(initial, x, y)
    return jax.jit(lambda rows: train_jax.forward(job, parameters, rows, None)), losses


def fit_torch(job, x, y):
    import torch
    import train_torch

    model, losses, _ = train_torch.fit(job, x, y)
    return lambda rows: model(torch.as_tensor(rows)).detach(), losses


def fit_sklearn(job, x, y):
    import train_sklearn

    model = train_sklearn.fit(job, x, y)
    return model.predict if job.loss == "mse" else model.predict_proba, model.loss_curve_


def main(peer, name):
    job = next(job for job in STANDARD if job.name == name)
    x, y = replace(job, rows=150 if name == "iris" else job.rows).make_data()
    order = np.random.default_rng(0).permutation(len(x))
    splits = np.split(order, [len(x) * 8 // 10, len(x) * 9 // 10])
    job = replace(job, rows=len(splits[0]), batch_size=min(job.batch_size, len(splits[0])))
    fit = {"jax": fit_jax, "torch": fit_torch, "sklearn": fit_sklearn}[peer]
    predict, losses = fit(job, x[splits[0]], y[splits[0]])

    outputs = np.asarray(predict(x)).reshape(len(x), -1)
    for rows in splits:
        if job.loss == "mse":
            print("rmse", np.sqrt(np.mean((outputs[rows] - y[rows]) ** 2)))
        else:
            print("accuracy", np.mean(outputs[rows].argmax(axis=1) == y[rows]))
    # The peer runs no per-epoch validation, which favours it, so both plots show the loss.
    for file, scale in ("loss.png", "log"), ("accuracy.png", "linear"):
        figure = Figure()
        figure.add_subplot(xlabel="epoch", yscale=scale).plot(np.asarray(losses))
        figure.savefig(file)


if __name__ == "__main__":
    main(*sys.argv[1:])
