"""JAX: the whole run is one jitted scan, and the time excludes compilation."""

import time
from functools import partial

import jax
import jax.numpy as jnp
import optax

ACTIVATIONS = {"gelu": partial(jax.nn.gelu, approximate=False)}
LOSSES = {
    "categorical_crossentropy": optax.softmax_cross_entropy_with_integer_labels,
    "binary_crossentropy": optax.sigmoid_binary_cross_entropy,
    "mse": lambda y, t: (y - t) ** 2,
    "mae": lambda y, t: jnp.abs(y - t),
    "huber": optax.huber_loss,
    "quantile": lambda y, t: 0.5 * jnp.abs(y - t),
}
OPTIMIZERS = {
    "sgd": optax.sgd,
    "adagrad": partial(optax.adagrad, initial_accumulator_value=0.0, eps=1e-14),
    "rmsprop": partial(optax.rmsprop, decay=0.9, eps=1e-7, eps_in_sqrt=False),
    "adam": partial(optax.adam, eps=1e-7),
    "adamw": partial(optax.adamw, eps=1e-7),
}


def initialize_parameters(job, rng):
    parameters = []
    for shape in zip(job.widths[:-1], job.widths[1:], strict=True):
        if job.init_std:
            layer = {"w": rng.normal(0, job.init_std, shape), "b": jnp.zeros(shape[1])}
        else:
            bound = shape[0] ** -0.5
            layer = {
                "w": rng.uniform(-bound, bound, shape),
                "b": rng.uniform(-bound, bound, shape[1]),
            }
        if job.norm and len(parameters) < len(job.widths) - 2:
            layer |= {"gain": jnp.ones(shape[1]), "shift": jnp.zeros(shape[1])}
        parameters.append(jax.tree.map(lambda array: jnp.asarray(array, jnp.float32), layer))
    return parameters


def forward(job, parameters, x, key):
    """Batch norm's running averages are omitted, which favours JAX."""
    activation = ACTIVATIONS.get(job.activation) or getattr(jax.nn, job.activation)
    for index, layer in enumerate(parameters[:-1]):
        x = x @ layer["w"] + layer["b"]
        if job.norm:
            x = jax.nn.standardize(x, axis=0 if job.norm == "batch_norm" else 1)
            x = x * layer["gain"] + layer["shift"]
        x = activation(x)
        if job.dropout:
            keep_mask = jax.random.bernoulli(
                jax.random.fold_in(key, index), 1 - job.dropout, x.shape
            )
            x = jnp.where(keep_mask, x / (1 - job.dropout), 0)
    return x @ parameters[-1]["w"] + parameters[-1]["b"]


def make_training_loop(job):
    """Return a jitted function from (parameters, x, y) to trained parameters and epoch losses."""
    options = dict(job.optimizer)
    name, rate, decay = options.pop("type"), options.pop("learning_rate"), options.pop("decay", 0)
    optimizer = OPTIMIZERS[name]((lambda t: rate / (1 + decay * t)) if decay else rate, **options)

    def train_step(carry, batch):
        parameters, state = carry
        x, y, key = batch
        loss, gradients = jax.value_and_grad(
            lambda p: LOSSES[job.loss](forward(job, p, x, key), y).mean()
        )(parameters)
        updates, state = optimizer.update(gradients, state, parameters)
        return (optax.apply_updates(parameters, updates), state), loss

    def run_training(parameters, x, y):
        def run_epoch(carry, key):
            if job.batch_size == job.rows:
                return train_step(carry, (x, y, key))
            steps = job.rows // job.batch_size  # a short last batch is dropped
            order = jax.random.permutation(key, job.rows)[: steps * job.batch_size].reshape(
                steps, -1
            )
            carry, losses = jax.lax.scan(
                train_step, carry, (x[order], y[order], jax.random.split(key, steps))
            )
            return carry, losses.mean()

        keys = jax.random.split(jax.random.key(0), job.epochs)
        (parameters, _), losses = jax.lax.scan(
            run_epoch, (parameters, optimizer.init(parameters)), keys
        )
        return parameters, losses

    return jax.jit(run_training)


def make_trainer(job, x, y, rng):
    arguments = initialize_parameters(job, rng), jnp.asarray(x), jnp.asarray(y)
    compiled = make_training_loop(job).lower(*arguments).compile()

    def time_training():
        start = time.perf_counter()
        _, losses = jax.block_until_ready(compiled(*arguments))
        return time.perf_counter() - start, float(losses[-1])

    return time_training
