"""Which GPUs are refused, with a stand-in for CuPy."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from chibi_fn import ChibiError
from chibi_fn.backend import get_backend


def install(monkeypatch, capability, version):
    device = SimpleNamespace(compute_capability=capability, synchronize=lambda: None)
    runtime = SimpleNamespace(runtimeGetVersion=lambda: version)
    cuda = SimpleNamespace(Device=lambda: device, runtime=runtime)
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda, empty=np.empty))


@pytest.mark.parametrize(
    ("capability", "version", "message"),
    [("61", 12090, r"6\.1.*needs 7\.0 \(Volta\)"), ("70", 13000, r"7\.0.*the cuda12 extra")],
)
def test_a_gpu_that_cannot_compile_the_kernels_is_refused(
    monkeypatch, capability, version, message
):
    install(monkeypatch, capability, version)
    with pytest.raises(ChibiError, match=message):
        get_backend("cupy")


@pytest.mark.parametrize(("capability", "version"), [("70", 12000), ("75", 13000), ("120", 13000)])
def test_later_gpus_are_accepted(monkeypatch, capability, version):
    install(monkeypatch, capability, version)
    get_backend("cupy")
