"""PyTorch: fused optimizers, batches sliced from one shuffled tensor, and no DataLoader."""

import time

import torch
from torch import nn


def build_network(job):
    layers = []
    for inputs, units in zip(job.widths[:-1], job.widths[1:], strict=True):
        linear = nn.Linear(inputs, units)
        if job.init_std:
            nn.init.normal_(linear.weight, std=job.init_std)
            nn.init.zeros_(linear.bias)
        layers += [linear, nn.ReLU(inplace=True) if job.activation == "relu" else nn.Sigmoid()]
    return nn.Sequential(*layers[:-1])


def fit(job, x, y):
    """Return the trained network, each epoch's loss, and the training time in seconds."""
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    x, y, model = torch.as_tensor(x), torch.as_tensor(y), build_network(job)
    criterion = nn.MSELoss() if job.loss == "mse" else nn.CrossEntropyLoss()
    rate, decay = job.optimizer["learning_rate"], job.optimizer.get("decay", 0)
    if job.optimizer["type"] == "adam":
        optimizer = torch.optim.Adam(model.parameters(), rate, eps=1e-7, fused=True)
    else:
        optimizer = torch.optim.SGD(model.parameters(), rate, fused=True)
    start, step, losses = time.perf_counter(), 0, []
    for _ in range(job.epochs):
        order = torch.randperm(job.rows) if job.batch_size < job.rows else slice(None)
        total = 0.0
        for inputs, targets in zip(
            x[order].split(job.batch_size), y[order].split(job.batch_size), strict=True
        ):
            optimizer.param_groups[0]["lr"] = rate / (1 + decay * step)
            optimizer.zero_grad()
            loss = criterion(model(inputs), targets)
            loss.backward()
            optimizer.step()
            total += loss.item() * len(inputs)
            step += 1
        losses.append(total / job.rows)
    return model, losses, time.perf_counter() - start


def make_trainer(job, x, y, rng):
    def time_training():
        _, losses, seconds = fit(job, x, y)
        return seconds, losses[-1]

    return time_training
