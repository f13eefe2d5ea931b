"""Check the analytic gradients against finite differences, in float64."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from nnfs_cli.engine import Array, Mode, Program, Stage, Vector, flatten_to_matrix
from nnfs_cli.engine.tape import interpreting
from nnfs_cli.nn.backprop import add_penalty_gradients, backpropagate
from nnfs_cli.nn.data_loader import Examples
from nnfs_cli.nn.layers.activations import Activation
from nnfs_cli.nn.layers.base import Gradients, Layer
from nnfs_cli.nn.layers.stack import forward
from nnfs_cli.nn.parameter_shard import ParameterShard
from nnfs_cli.nn.workspace import Context, Workspace
from nnfs_cli.training.model import Model
from nnfs_cli.training.settings import Precision, Training
from nnfs_cli.training.trainer import Diverged, Trainer

ABSOLUTE_TOLERANCE, RELATIVE_TOLERANCE = 1e-6, 1e-4
STEP_SIZES = (1e-5, 1e-6, 1e-7)  # a smaller step may avoid a non-differentiable point
SAMPLE_SIZE = 200  # elements checked in each parameter
JITTER = 1e-2


class GradientCheck(NamedTuple):
    name: str
    shape: tuple[int, ...]
    checked: int
    skipped: int  # elements at a non-differentiable point
    max_difference: float
    passed: bool
    replay_matches: bool  # whether replayed and eager steps give the same update


class Objective:
    """The training loss of one batch, penalties included, on a copy of the model."""

    def __init__(
        self,
        model: Model,
        X: Any,
        y: Any,
        row_weights: Any = None,
        precision: Precision = "float64",
        computes_input_gradient: bool = False,
    ) -> None:
        model.ensure_network(X)
        self.model = model.copy(precision)
        network = self.model.network
        loader = network.create_loader(Examples(X, y, row_weights))
        self.model.prepare_network(loader)
        (self._batch,) = loader.iterate_batches(len(loader.order), network.outputs)
        (self._g,), self._totals = network.parameters.allocate_buffers(1), np.zeros((2, 1), float)
        step, rows = np.array(0, np.int64), self._batch.size
        context = Context(network.parameters, True, model.seed, step, self._g, rows)
        context.computes_input_gradient = computes_input_gradient
        self._workspace, self.x = Workspace(context), self._batch.x
        mode = network.select_mode(model.loss)
        self._program = Program([([Stage(self._run_step)], 1)], mode=mode)

    def _run_step(self, _: int) -> None:
        parameters, (loss, penalty) = self.model.network.parameters, self._totals
        backpropagate(self.model.network, self._batch, self._workspace, loss)
        parameters.add_penalty(penalty)
        add_penalty_gradients(parameters.values, self._g, ParameterShard(parameters))

    def compute_loss(self) -> float:
        """Return the loss. The step counter is fixed, so dropout masks do not change."""
        self._totals[:] = 0
        self._program.run()
        return float(self._totals[0, 0] / self._batch.size + self._totals[1, 0])

    def compute_gradients(self) -> dict[str, Array]:
        self.compute_loss()
        parameters, g = self.model.network.parameters, self._g.copy()
        return {name: parameters.get_view(name, g) for name in parameters.trained_names}

    def compute_input_gradient(self) -> Array:
        self.compute_loss()
        return self._workspace.dx.copy()


def compute_gradients(
    model: Model, X: Any, y: Any, row_weights: Any = None
) -> tuple[float, dict[str, Array]]:
    """Return the batch's loss, and its gradient for each parameter."""
    objective = Objective(model, X, y, row_weights)
    return objective.compute_loss(), objective.compute_gradients()


def check_gradients(model: Model, X: Any, y: Any, row_weights: Any = None) -> list[GradientCheck]:
    """Compare the gradient of each parameter, then of the input, with central differences. Also
    compare a replayed step with an eager one. The model is not changed."""
    objective, rng = Objective(model, X, y, row_weights), np.random.default_rng(0)
    tensors = objective.model.tensors()
    for name in objective.compute_gradients():  # ReLU and L1 have no derivative at 0
        tensors[name] += rng.normal(0, JITTER, tensors[name].shape)

    checks = []
    mismatches = _find_replay_mismatches(objective.model, Examples(X, y, row_weights))
    for name, gradient in objective.compute_gradients().items():
        check = _check_array(objective, name, tensors[name], gradient, rng)
        if name in mismatches:
            check = check._replace(passed=False, replay_matches=False)
        checks.append(check)

    if all(hasattr(layer, "backward") for layer in model.network.layers_by_path.values()):
        objective = Objective(objective.model, X, y, row_weights, computes_input_gradient=True)
        # A positive offset separates tied values, and does not change an integer category code.
        objective.x += rng.uniform(JITTER, 2 * JITTER, objective.x.shape)
        gradient = objective.compute_input_gradient()
        checks.append(_check_array(objective, "input", objective.x, gradient, rng))
    return checks


def _check_array(
    objective: Objective, name: str, values: Array, gradient: Array, rng: np.random.Generator
) -> GradientCheck:
    indices, values = rng.permutation(gradient.size)[:SAMPLE_SIZE], values.ravel()
    # Inputs may be unscaled, as pixels are, with gradients below the absolute tolerance.
    scales = np.maximum(np.abs(values[indices]), 1) if name == "input" else np.ones(len(indices))
    pairs = zip(indices, scales, strict=True)
    results = [
        _compare_derivative(objective, values, i, gradient.flat[i], scale) for i, scale in pairs
    ]
    compared = [result for result in results if result]
    largest = float(np.max([difference for difference, _ in compared], initial=0))
    passed = all(is_close for _, is_close in compared) and 2 * len(compared) >= len(results)
    skipped = len(results) - len(compared)
    return GradientCheck(name, gradient.shape, len(compared), skipped, largest, passed, True)


def _find_replay_mismatches(model: Model, examples: Examples) -> set[str]:
    """Return the parameters whose replayed and eager updates differ. A difference means that a
    recorded component computes outside kernels."""

    def train_one_step(mode: Mode) -> dict[str, Array]:
        training = Training(
            1, batch_size="full", print_every=0, threads=1, precision=model.precision, mode=mode
        )
        trainer = Trainer(model.copy(), examples, examples, training)
        with suppress(Diverged):
            trainer.run()
        return trainer.model.tensors()

    if interpreting.get():  # nothing is being replayed
        return set()
    replayed, eager = train_one_step("replayed"), train_one_step("eager")
    return {name for name in eager if not np.array_equal(replayed[name], eager[name], True)}


def _compare_derivative(
    objective: Objective, values: Vector, index: int, analytic: float, scale: float
) -> tuple[float, bool] | None:
    """Compare `analytic` with a central difference at `values[index]`. Return (error,
    is_within_tolerance), or None at a non-differentiable point."""
    centre, analytic = values[index], analytic * scale

    def compute_perturbed_loss(offset: float) -> float:
        values[index] = centre + offset * scale
        loss = objective.compute_loss()
        values[index] = centre
        return loss

    for step in STEP_SIZES:
        above, below = compute_perturbed_loss(step), compute_perturbed_loss(-step)
        numeric = (above - below) / (2 * step)
        difference = abs(numeric - analytic)
        if difference <= ABSOLUTE_TOLERANCE + RELATIVE_TOLERANCE * abs(numeric):
            return difference, True
    # At a non-differentiable point, the one-sided derivatives differ by at least the error.
    slope_difference = abs(above - 2 * compute_perturbed_loss(0) + below) / step
    return None if slope_difference >= difference else (difference, False)


def compute_activation_slopes(model: Model, x: Array) -> dict[str, tuple[Array, Array]]:
    """Return each activation's outputs and derivatives for `x`, keyed by layer path."""
    slopes = {}

    def visit_layers(layers: list[Layer], workspace: Workspace) -> None:
        for index, layer in enumerate(layers):
            child = workspace.children[index]
            if isinstance(layer, Activation):
                dy, dx = np.ones_like(child.y), np.empty_like(child.x)
                layer.backward(child.x, child.y, dy, dx, Gradients())
                slopes[child.path] = flatten_to_matrix(child.y), flatten_to_matrix(dx)
            visit_layers(list(layer.sublayers), child)

    network, workspace = model.network, Workspace(Context(model.network.parameters))
    forward(network.body, x.reshape(-1, *network.row_shape).astype(model.precision), workspace)
    visit_layers(network.body, workspace)
    return slopes
