import ast
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

import chibi_fn
from chibi_fn.backend.arrays import BACKENDS
from chibi_fn.cli import main
from chibi_fn.io.fits_image import Orientation
from chibi_fn.io.uvfits.read import BAND_RULES
from chibi_fn.model.sky.raster import CENTRINGS
from chibi_fn.model.transform import PIXEL_SHAPES

ROOT = Path(__file__).parents[1]
PACKAGE = Path(chibi_fn.__file__).parent
ROWS = [
    {"errors"},
    {"backend"},
    {"data", "images"},
    {"model", "sampling", "vida"},
    {"analysis", "inference", "simulate"},
    {"io"},
    {"planning"},
    {"execution"},
    {"reporting"},
    {"composed", "demo"},
    {"cli"},
]
ROW_OF = {name: number for number, row in enumerate(ROWS) for name in row}
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
    for path in sorted(PACKAGE.rglob("*.py"))
    if not path.relative_to(PACKAGE).parts[0].startswith("__")
}
HEAVY = {"astropy", "zarr", "dask", "distributed", "matplotlib", "xarray", "jax", "cupy"}
MOST_FILES = 16
CHOICES = {
    "backend": BACKENDS,
    "bands": BAND_RULES,
    "centring": CENTRINGS,
    "orientation": get_args(get_args(Orientation)[0]),
    "pixel_shape": PIXEL_SHAPES,
    "preset": ["paper"],
    "precision": [np.dtype(each).name for each in (np.single, np.double)],
}
TESTED_SCRIPTS = {
    "examples/test_examples.py": "examples",
    "examples/test_claims.py": "examples",
    "inference/test_calibration.py": "benchmarks.calibration",
}
"""The tests whose subject is an example or a benchmark."""


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def loaded_by(code):
    command = [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"]
    return set(subprocess.check_output(command, encoding="utf-8").splitlines()[-1].split())


@pytest.mark.parametrize("module", MODULES)
def test_imports_point_down(module):
    own = module.split(".")[1]
    for root, *rest in imports_of(MODULES[module]):
        if root == "chibi_fn" and rest[0] not in (own, "__version__"):
            assert ROW_OF[rest[0]] < ROW_OF[own], f"{module} imports {rest[0]}"
        assert own == "backend" or root not in ("cupy", "jax")


def test_pure_layers_load_no_heavy_library():
    pure = [
        module.removesuffix(".__init__")
        for module in MODULES
        if ROW_OF[module.split(".")[1]] < ROW_OF["io"] and not module.endswith(".cuda")
    ]
    assert not loaded_by("import " + ", ".join(pure)) & HEAVY


def test_the_command_line_loads_no_science():
    code = """
from chibi_fn.cli import main
for command in [], *([name] for name in main.commands):
    main([*command, "--help"], standalone_mode=False)
"""
    assert not loaded_by(code) & (HEAVY | {"numpy", "scipy"})


def test_the_commands_offer_the_librarys_choices():
    """They are written out again, so that the help needs no science."""
    options = [each for command in main.commands.values() for each in command.params]
    offered = {(o.name, frozenset(o.type.choices)) for o in options if hasattr(o.type, "choices")}
    assert offered == {(name, frozenset(each)) for name, each in CHOICES.items()}


def test_no_folder_is_crowded():
    counts = Counter(path.parent for path in PACKAGE.rglob("*.py"))
    assert {folder: count for folder, count in counts.items() if count > MOST_FILES} == {}


@pytest.mark.parametrize(
    ("folder", "barred"),
    [
        ("chibi_fn", {"tests", "scenes", "benchmarks", "examples"}),
        ("scenes", {"tests", "benchmarks", "examples"}),
        ("benchmarks", {"tests"}),
        ("examples", {"tests", "benchmarks"}),
        ("tests", {"benchmarks", "examples"}),
    ],
)
def test_fixtures_are_shared_only_through_scenes(folder, barred):
    found = []
    for path in (ROOT / folder).rglob("*.py"):
        subject = TESTED_SCRIPTS.get(path.relative_to(ROOT / folder).as_posix(), "")
        for parts in imports_of(path):
            if parts[0] in barred and not ".".join([*parts, ""]).startswith(f"{subject}."):
                found.append(f"{path.relative_to(ROOT)} imports {'.'.join(parts)}")
    assert found == []


@pytest.mark.parametrize("name", chibi_fn.__all__)
def test_public_names_resolve(name):
    assert getattr(chibi_fn, name).__name__ == name
