from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nnfs_cli.config import RawConfig, dump_config, load_raw_config
from nnfs_cli.nn import SGD, Adam, ReLU
from nnfs_cli.utils.errors import InputError


@pytest.fixture
def read_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read_config(text, *overrides):
        Path("c.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_raw_config(Path("c.yaml"), overrides).to_partial_config()

    return read_config


@pytest.fixture
def get_error_message(read_config):
    def get_error_message(*arguments):
        with pytest.raises(InputError) as caught:
            read_config(*arguments)
        return str(caught.value)

    return get_error_message


@pytest.mark.parametrize(("text", "value"), [("1e-3", 0.001), ("1.0e3", 1000), ("0.00001", 1e-5)])
def test_numbers_parse_in_files_overrides_and_saved_configs(read_config, text, value):
    config = read_config(f"dataset: iris\noptimizer: {{type: adam, decay: {text}}}")
    assert config.optimizer.decay == value
    assert read_config("dataset: iris\noptimizer: adam", f"optimizer.decay={text}") == config
    assert read_config(dump_config(config)) == config


def test_names_remain_strings(read_config):
    config = read_config(
        "dataset: {path: a.csv, target: no, drop: [010, 2020, null], positive: 'null'}\n"
        "training: {class_weights: {yes: 5}, epochs: 010}",
        f"dataset.path={Path('a.csv').resolve()}",
    )
    assert (config.dataset.target, config.dataset.drop) == ("no", ["010", "2020", "null"])
    assert (config.training.class_weights, config.training.epochs) == ({"yes": 5}, 10)
    assert read_config(dump_config(config)) == config


def test_loader_rejects_duplicate_key_with_both_lines(get_error_message):
    message = get_error_message("dataset: iris\ntraining:\n  epochs: 1\n\n  epochs: 2")
    assert (
        message == "c.yaml:5  training.epochs is set twice, on lines 3 and 5. Remove the duplicate."
    )


def test_loader_reports_all_errors_with_lines_and_suggestions(get_error_message):
    text = """dataset: iris
layers:
  - {type: dense, unit: 3, init: {type: normal, sdt: 1}}
  - {type: residual, layers: [rellu, {type: dropout, rate: 2}]}
optimizer: {type: sgd, learning_rte: 0.1}
training: {batch_size: many, early_stopping: {patiense: 2}}
sede: 1
"""
    lines = get_error_message(text, "training.epoch=3", "oops").splitlines()
    expected = [
        "c.yaml:3  layers.0.units is missing",
        "c.yaml:3  layers.0.unit is not a setting of dense. Did you mean units?",
        "c.yaml:3  layers.0.init.sdt is not a setting of normal. Did you mean std?",
        "c.yaml:4  layers.1.layers.0: 'rellu' is not a known layer. Did you mean relu?",
        "c.yaml:4  layers.1.layers.1.rate is '2', but must be below 1",
        "c.yaml:5  optimizer.learning_rte is not a setting of sgd. Did you mean learning_rate?",
        "c.yaml:6  training.batch_size is 'many', but must be an integer or 'full'.",
        "c.yaml:6  training.early_stopping.patiense is not a setting of early_stopping. Did you",
        "c.yaml:7  sede is not a setting of a config. Did you mean seed?",
        "override training.epoch=3  training.epoch is not a setting of training. Did you mean ep",
        "override oops  must be KEY=VALUE",
    ]
    assert [start for start in expected if not any(x.startswith(start) for x in lines)] == []
    assert len(lines) == len(expected)


def test_component_names_are_case_insensitive(read_config):
    config = read_config("dataset: Iris\nlayers: [{type: ReLU}]\noptimizer: Adam")
    assert (config.dataset.type, config.layers, config.optimizer) == ("iris", [ReLU()], Adam())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("split: {train: 0.7, validation: 0.1, test: 0.1}", "Set `train` to 0.8"),
        ('seed: "\\U99999999"', "an invalid backslash escape"),
        ("layers: [{type: dense, units: 1e9}]", "units is '1e9', but must be at most 100,000"),
        ("layers: [{type: dense, units: true}]", "must be an integer"),
        ("optimizer: {type: sgd, learning_rate: .nan}", "must be a number"),
        ("layers: &a [{type: residual, layers: *a}]", "limit of 40 levels"),
        ("layers: " + "[" * 50 + "]" * 50, "limit of 40 levels"),
        ("layers: []", "must be a longer list"),
        ("training:\n\tepochs: 1", "c.yaml:3  is not valid YAML"),
        ("training: 5", "training is '5', but must be a mapping"),
        ("[a]: 1", "a key must be a string"),
        ("#" * 2_000_000, "limit of 2,000,000 bytes"),
    ],
    ids=lambda value: value[:30],
)
def test_loader_rejects_invalid_config(get_error_message, text, message):
    assert message in get_error_message(f"dataset: iris\n{text}")


def test_loader_limits_alias_expansion(get_error_message):
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    assert "limit of 200,000 values" in get_error_message("\n".join(["a0: &a0 x", *levels]))


def test_loader_requires_utf8(read_config, get_error_message):
    assert "UTF-8" in get_error_message(b"dataset: iris # caf\xe9")
    assert read_config(b"\xef\xbb\xbfdataset: iris\r\nseed: 3\r\n").seed == 3


def test_loader_supports_anchors_and_merge_keys(read_config):
    config = read_config(
        "dataset: iris\nlayers: [&d {type: dense, units: 4}, *d, {<<: *d, units: 3}]"
    )
    assert [layer.units for layer in config.layers] == [4, 4, 3]


def test_overrides_apply_to_names_missing_sections_and_list_items(read_config):
    config = read_config(
        "dataset: spiral\noptimizer: adam\nlayers: [&d {type: dense, units: 4}, *d]",
        *("optimizer.learning_rate=0.01", "training.early_stopping.patience=3"),
        *("layers.0.units=32", "dataset.samples=7", "dataset.drop=[x1]", "dataset.separator=,"),
    )
    assert config.optimizer == Adam(learning_rate=0.01)
    assert config.training.early_stopping.patience == 3
    assert [layer.units for layer in config.layers] == [32, 4]
    assert (config.dataset.samples, config.dataset.drop) == (7, ["x1"])


def test_override_rejects_missing_layer(get_error_message):
    assert "has no item '3'" in get_error_message(
        "dataset: iris\nlayers: [relu]", "layers.3.units=2"
    )
    assert "declares no layers" in get_error_message("dataset: iris", "layers.0.units=2")


def test_paths_resolve_against_config_except_in_overrides(tmp_path):
    (tmp_path / "c.yaml").write_text("dataset: {path: a.csv, target: y}")
    config = load_raw_config(tmp_path / "c.yaml", ["split.test_path=b.csv"]).to_config()
    assert (config.dataset.path, config.split.test_path) == (tmp_path / "a.csv", Path("b.csv"))


@pytest.mark.parametrize(
    ("explicit", "expected"),
    [
        (None, Adam(learning_rate=0.5, decay=0.1)),
        ({"decay": "0.2"}, Adam(learning_rate=0.5, decay=0.2)),
        ({"type": "sgd"}, SGD()),
    ],
)
def test_component_without_type_updates_default(explicit, expected):
    defaults = {"optimizer": {"type": "adam", "learning_rate": 0.5, "decay": 0.1}}
    raw_config = RawConfig({"dataset": "iris", "optimizer": explicit})
    assert raw_config.with_defaults(defaults).to_config().optimizer == expected


WORDS = st.sampled_from(
    "dataset iris type layers dense units residual init training class_weights early_stopping "  # noqa: SIM905
    "optimizer adam split ensemble folds columns target path 0 -1 1e400 nan".split()
)
VALUES = st.recursive(
    st.none() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.dictionaries(WORDS, VALUES, max_size=3), st.lists(WORDS, min_size=1, max_size=4), VALUES)
def test_raw_config_validates_or_raises_input_error(plain, key, value):
    try:
        config = (
            RawConfig({"dataset": "iris", **plain}).with_value(".".join(key), value).to_config()
        )
    except InputError as error:
        assert str(error).startswith(("config  ", "override  "))
    else:
        assert config.training.epochs >= 1
