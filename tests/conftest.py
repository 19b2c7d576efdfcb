import importlib.util
from pathlib import Path

import array_api_strict
import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from chibi_fn.backend import Backend, get_backend
from chibi_fn.cli import main
from chibi_fn.errors import ChibiError
from chibi_fn.model.registry import REGISTERED

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

REAL_DATA = Path(__file__).parents[2] / "shared" / "data"


class ReadOnlyNumPy(Backend):
    def asarray(self, values):
        array = np.array(super().asarray(values))
        array.flags.writeable = False
        return array


def installed_backend(name):
    if importlib.util.find_spec(name) is None:
        pytest.skip(f"{name} is not installed")
    try:
        return get_backend(name)
    except ChibiError as error:
        pytest.skip(str(error))


@pytest.fixture(params=["numpy", "strict", "cupy"], scope="session")
def backend(request):
    """Read-only NumPy, array-api-strict on a device that is not its default, and any GPU."""
    if request.param == "numpy":
        return ReadOnlyNumPy()
    if request.param == "strict":
        return Backend(array_api_strict, device=array_api_strict.Device("device1"))
    return installed_backend(request.param)


@pytest.fixture(scope="session")
def real_data():
    if not REAL_DATA.is_dir():
        pytest.skip("the real observations are not beside the checkout")
    return REAL_DATA


@pytest.fixture(scope="session")
def client():
    """A cluster inside this process, which saves each test the start of its own."""
    from distributed import Client

    with Client(
        processes=False,
        n_workers=1,
        threads_per_worker=1,
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address="127.0.0.1:0",
        set_as_default=False,
    ) as shared:
        yield shared


@pytest.fixture(scope="session")
def chibi():
    """Run the command in this process. An exception that would be a traceback fails the test."""

    def run(*arguments):
        return CliRunner().invoke(main, [str(each) for each in arguments], catch_exceptions=False)

    return run


@pytest.fixture(autouse=True)
def pieces_keep_their_names():
    """The manual defines classes whose names the tests' own pieces have too."""
    before = dict(REGISTERED)
    yield
    REGISTERED.update(before)
