import numpy as np
import pytest

from nnfs_cli.nn import SGD, Dense, Optimizer, Schedule, Tanh

# The model is y = w x + b with x = 0, so only b learns. From b = 1 and target 0, g = 2 b.
BY_HAND = [
    ({"type": "sgd"}, 0.8, 0.8 - 0.1 * 1.6),
    ({"type": "sgd", "decay": 1}, 0.8, 0.8 - 0.05 * 1.6),
    ({"type": "sgd", "clip_norm": 1.8}, 0.82, 0.82 - 0.1 * 1.64),
    ({"type": "sgd", "momentum": 0.5}, 0.8, 0.8 + 0.5 * -0.2 - 0.16),
    ({"type": "sgd", "momentum": 0.5, "nesterov": True}, 0.7, 0.7 + 0.5 * (-0.1 - 0.14) - 0.14),
    ({"type": "adagrad"}, 0.9, 0.9 - 0.1 * 1.8 / (4 + 1.8**2) ** 0.5),
    ({"type": "rmsprop", "rho": 0.75}, 0.8, 0.8 - 0.1 * 1.6 / (0.75 + 0.25 * 1.6**2) ** 0.5),
    ({"type": "adam"}, 0.9, 0.9 - 0.1 * (0.36 / 0.19) / (0.007236 / 0.001999) ** 0.5),
    ({"type": "adamw"}, 0.9, 0.9 - 0.1 * (0.36 / 0.19) / (0.007236 / 0.001999) ** 0.5),
]


def test_each_optimizer_has_analytic_test_case():
    assert {settings["type"] for settings, *_ in BY_HAND} == set(Optimizer.members)


@pytest.mark.parametrize(("settings", "first", "second"), BY_HAND)
def test_optimizer_matches_two_analytic_updates(settings, first, second, build_model):
    model = build_model([Dense(1)], optimizer={"learning_rate": 0.1, **settings})
    model.finalize(inputs=1)
    model.layers[0].biases = 1.0
    for expected in (first, second):
        model.train([[0.0]], [0.0], epochs=1)
        assert model.layers[0].biases[0] == pytest.approx(expected, abs=1e-7)


IN_TORCH = {
    "sgd": ("SGD", {}),
    "adagrad": ("Adagrad", {"eps": 1e-7}),
    "rmsprop": ("RMSprop", {"alpha": 0.9, "eps": 1e-7}),
    "adam": ("Adam", {"eps": 1e-7}),
    "adamw": ("AdamW", {"eps": 1e-7}),
}
VARIANTS = [
    *((name, {}) for name in Optimizer.members),
    ("sgd", {"momentum": 0.9}),
    ("sgd", {"momentum": 0.9, "nesterov": True}),
    ("adamw", {"weight_decay": 0.3}),
]


@pytest.mark.parametrize("clip_norm", [None, 0.2])
@pytest.mark.parametrize("rate", [0.01, 0.9])
@pytest.mark.parametrize(("name", "options"), VARIANTS)
def test_optimizer_matches_torch_for_ten_steps(
    name, options, rate, clip_norm, build_model, make_dataset
):
    torch = pytest.importorskip("torch")
    from nnfs_cli.interop.torch_reference import TorchReference

    optimizer = {"type": name, "learning_rate": rate, "clip_norm": clip_norm, **options}
    model = build_model([Dense(4), Tanh(), "batch_norm", Dense(3)], "huber", optimizer)
    model.finalize(inputs=5)
    candidate, (x, y) = TorchReference(model), make_dataset("mse")
    decayed = [candidate.tensors[f"layers.{index}.weights"] for index in (0, 3)]
    trained = [tensor for tensor in candidate.tensors.values() if tensor.requires_grad]
    others = [tensor for tensor in trained if all(tensor is not weights for weights in decayed)]
    kind, defaults = IN_TORCH[name]
    groups = [{"params": decayed}, {"params": others, "weight_decay": 0}]
    reference = getattr(torch.optim, kind)(groups, lr=rate, **defaults, **options)
    for _ in range(10):
        reference.zero_grad()
        candidate.compute_loss(x, y).backward()
        length = torch.cat([tensor.grad.ravel() for tensor in trained]).norm()
        for tensor in trained:  # clip_grad_norm_, without the 1e-6 that it adds to the length
            tensor.grad *= min(1, (clip_norm or np.inf) / length)
        reference.step()

    model.train(x, y, epochs=10)
    for key, tensor in model.tensors().items():
        np.testing.assert_allclose(tensor, candidate.tensors[key].detach().numpy(), 1e-6, 1e-8)


def get_learning_rates(build_model, schedule, epochs=10):
    """Steps so small that the loss never improves."""
    model = build_model([Dense(1)], optimizer=SGD(1e-30), schedule=schedule)
    history = model.train([[1.0]], [0.0], epochs=epochs, validation_data=([[1.0]], [0.0]))
    return history["learning_rate"] * 1e30


TORCH_SCHEDULES = {
    "constant": ({}, "ConstantLR", {"factor": 1}),
    "cosine": ({"final": 0.1}, "CosineAnnealingLR", {"T_max": 10, "eta_min": 0.1}),
    "step": ({"every": 3, "factor": 0.5}, "StepLR", {"step_size": 3, "gamma": 0.5}),
    "plateau": ({"patience": 2}, "ReduceLROnPlateau", {"patience": 2, "threshold": 0}),
    # PyTorch's cycle ends on its last step and ours just after, so it is given one step more.
    "one_cycle": (
        {"final": 0.004},
        "OneCycleLR",
        {
            "max_lr": 1,
            "total_steps": 11,
            "pct_start": 4 / 11,
            "final_div_factor": 10,
            "cycle_momentum": False,
        },
    ),
}


@pytest.mark.parametrize("name", Schedule.members)
def test_schedules_match_torch(name, build_model):
    torch = pytest.importorskip("torch")
    fields, kind, options = TORCH_SCHEDULES[name]
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
    reference, expected = getattr(torch.optim.lr_scheduler, kind)(optimizer, **options), []
    for _ in range(10):
        expected.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        reference.step(*[1.0] * (name == "plateau"))
    np.testing.assert_allclose(get_learning_rates(build_model, {"type": name, **fields}), expected)


def test_schedule_warmup_precedes_curve(build_model):
    schedule = {"type": "cosine", "warmup": 0.5}
    np.testing.assert_allclose(
        get_learning_rates(build_model, schedule, epochs=4), [0.5, 1, 1, 0.5]
    )


def test_zero_learning_rate_factor_freezes_layer(build_model, make_dataset):
    model = build_model([Dense(4, learning_rate_factor=0), Dense(3)], optimizer="adamw")
    model.finalize(inputs=5)
    before = [layer.weights.copy() for layer in model.trainable_layers]
    model.train(*make_dataset("mse"), epochs=3)
    assert (model.layers[0].weights == before[0]).all()
    assert (model.layers[1].weights != before[1]).all()
