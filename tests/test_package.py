import ast
import importlib.util
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import imle

LAYERS = [
    *("cli", "tabular", "methods", "training", "metrics", "report", "runs"),
    *("stats", "objectives", "data", "models", "pairwise"),
]


def python(*arguments, **settings):
    return subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, check=True, **settings
    )


def imports(source, package):
    """With the names that are taken from a module, which may be modules too, and those that `imle` itself exports."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                exported = getattr(imle, alias.name) if module == "imle" else None
                yield getattr(exported, "__module__", f"{module}.{alias.name}")


@pytest.mark.parametrize("line", ["import imle.stats", "from imle import stats", "from .. import stats"])
def test_every_way_to_import_a_layer_is_seen(line):
    assert [*imports(line, "imle.models"), *imports("from imle import IMLE", "")] == ["imle.stats", "imle.methods.imle"]


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(checkout, layer):
    forbidden = tuple(f"imle.{above}" for above in LAYERS[: LAYERS.index(layer)])
    forbidden += () if layer in LAYERS[:4] else ("lightning", "wandb")
    forbidden += () if layer == "cli" else ("hydra", "omegaconf")
    files = {
        path: ".".join(path.relative_to(checkout / "src").parts[:-1])
        for path in checkout.glob(f"src/imle/{layer}/**/*.py*")
        if path.suffix != ".pyc"
    }
    found = [name for path, package in files.items() for name in imports(path.read_text(encoding="utf-8"), package)]
    assert found
    assert [name for name in found if name.startswith(forbidden)] == []


def test_importing_loads_nothing_heavy():
    assert python("-c", "import sys, imle, imle.cli.train; print('torch' in sys.modules)").stdout == "False\n"


@pytest.mark.slow
def test_the_wheel_trains_outside_the_checkout_without_a_warning(checkout, tmp_path):
    python("-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, cwd=checkout)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    assert "imle-train = imle.cli.train:main" in next(tmp_path.glob("site/*/entry_points.txt")).read_text()
    script = "import imle.cli.train as cli; print(cli.__file__); cli.main()"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    result = python("-c", script, "trainer.max_epochs=2", "hydra.run.dir=run", cwd=tmp_path, env=environment)
    assert Path(result.stdout.splitlines()[0]).is_relative_to(tmp_path)
    assert (tmp_path / "run/report.html").is_file()
    assert all("%|" in line for line in result.stderr.splitlines() if line)
