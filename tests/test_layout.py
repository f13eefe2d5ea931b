import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import nnfs_cli

PACKAGE = Path(nnfs_cli.__file__).parent
LAYOUT = [
    *("cli", "commands", "serving", "interop", "reports", "store", "evaluation", "pipeline"),
    *("inspection", "calibration", "ensemble", "diagnostics", "config", "preprocessing"),
    *("model_selection", "data", "training", "metrics", "nn", "engine", "utils"),
]
NN_FACADE = PACKAGE / "nn" / "__init__.py"
MODULES = [path for path in sorted(PACKAGE.rglob("*.py")) if not path.match("nnfs_cli/__*__.py")]


def iter_imports(path, at_runtime=False):
    tree = ast.parse(path.read_text(encoding="utf-8"))
    if at_runtime:
        tree.body = [
            node
            for node in tree.body
            if not (
                isinstance(node, ast.If)
                and ast.unparse(node.test).removeprefix("typing.") == "TYPE_CHECKING"
            )
        ]
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_follow_layer_order():
    upward = [
        f"{path.relative_to(PACKAGE)} imports {module}"
        for path in MODULES
        if path != NN_FACADE
        for module in iter_imports(path)
        if module.startswith("nnfs_cli.") and module != "nnfs_cli.__version__"
        if LAYOUT.index(module.split(".")[1])
        < LAYOUT.index(path.relative_to(PACKAGE).parts[0].removesuffix(".py"))
    ]
    assert upward == []


def test_import_graph_is_acyclic():
    def get_module_name(path):
        return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        )

    paths = {get_module_name(path): path for path in MODULES}
    graph = {
        name: {
            module if module in paths else module.rpartition(".")[0]
            for module in iter_imports(path, at_runtime=True)
        }
        for name, path in paths.items()
    }
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= set(paths)


def test_nn_imports_only_engine_and_utils():
    packages = {
        module.split(".")[1]
        for path in (PACKAGE / "nn").rglob("*.py")
        if path != NN_FACADE
        for module in iter_imports(path)
        if module.startswith("nnfs_cli.")
    }
    assert packages == {"nn", "engine", "utils"}


@pytest.mark.parametrize("package", ["evaluation", "inspection", "reports"])
def test_evaluation_packages_import_no_training_plan(package):
    forbidden = ("nnfs_cli.pipeline.plan.", "nnfs_cli.pipeline.fit.")
    paths = (PACKAGE / package).rglob("*.py")
    modules = [module for path in paths for module in iter_imports(path)]
    assert [module for module in modules if f"{module}.".startswith(forbidden)] == []


def test_modules_bypass_the_nn_facade():
    exports = {f"nnfs_cli.nn.{name}" for name in dir(nnfs_cli.nn)}
    assert [path.name for path in MODULES if exports & set(iter_imports(path))] == []


def test_reading_path_has_at_most_2500_lines():
    docs = Path(__file__).parents[1] / "docs"
    section = (
        (docs / "learning.md").read_text("utf-8").split("## Reading path")[1].split("\n## ")[0]
    )
    files = set(re.findall(r"\]\((\S+\.py)\)", section.rpartition("|")[0]))
    assert files
    assert sum(len((docs / file).read_text("utf-8").splitlines()) for file in files) <= 2500


def list_loaded_modules(*arguments):
    script = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules));"
        "from nnfs_cli.cli import main; main()"
    )
    command = [sys.executable, "-c", script, *map(str, arguments)]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return set(output.splitlines()[-1].split())


def test_help_loads_no_heavy_library():
    assert not list_loaded_modules("--help") & {"numpy", "pydantic", "polars", "rich", "yaml"}


def test_train_and_predict_load_no_unneeded_library(train_houses):
    run = train_houses("price")
    train_houses("price", "training.epochs=1")  # any kernel is now in the cache
    slow = {"sklearn", "scipy", "pandas", "joblib", "numba", "matplotlib.pyplot"}
    assert not list_loaded_modules("train", "config.yaml") & slow
    assert not list_loaded_modules("predict", run, "houses.csv") & {"sklearn", "matplotlib"}


def test_package_exports_network_and_predictor():
    from nnfs_cli import Adam, Dense, Model, Predictor, load, nn

    assert (Adam, Dense, Model) == (nn.Adam, nn.Dense, nn.Model)
    assert {Predictor.__name__, load.__name__, "ReLU"} <= set(nnfs_cli.__all__)
    with pytest.raises(AttributeError, match="no attribute 'Dens'"):
        _ = nnfs_cli.Dens


@pytest.mark.parametrize("name", ["engine", "data", "store", "utils", "training.trainer"])
def test_subpackage_imports_standalone(name):
    subprocess.run([sys.executable, "-c", f"import nnfs_cli.{name}"], check=True)
