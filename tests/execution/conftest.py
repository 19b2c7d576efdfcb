import shutil

import numpy as np
import pytest

from scenes.runs import advance, new_run


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """A finished run whose chains were never interrupted. Tests only read it."""
    path = new_run(tmp_path_factory.mktemp("reference") / "run.zarr")
    for batch in 0, 1:
        advance(path, batch, seconds=np.inf)
    return path


@pytest.fixture
def finished(reference, tmp_path):
    """A copy of it to damage or extend."""
    return shutil.copytree(reference, tmp_path / "run.zarr")
