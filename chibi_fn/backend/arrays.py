"""Namespaces, and moving arrays between the host and a back end."""

from contextvars import ContextVar
from dataclasses import dataclass
from operator import attrgetter
from types import ModuleType
from typing import Any, Literal, NamedTuple, TypeAlias

import array_api_compat
import numpy as np
import numpy.typing as npt

from chibi_fn.backend.records import Record, map_arrays
from chibi_fn.errors import ChibiError

Array: TypeAlias = Any
"""An array of any array-API library."""
HostArray: TypeAlias = npt.NDArray[Any]

BACKENDS = ("numpy", "cupy", "jax")


def _lean_numpy() -> ModuleType:
    """NumPy 2, which follows the standard, less the wrappers that dominate on small arrays."""
    lean = ModuleType("numpy")
    vars(lean).update(
        vars(np),
        sum=lambda x, axis=None, **options: np.add.reduce(x, axis, **options),
        reshape=lambda x, shape: x.reshape(shape),
        take=lambda x, indices, axis=None: x.take(indices, axis),
        real=attrgetter("real"),
        imag=attrgetter("imag"),
        zeros_like=lambda x, dtype=None: np.zeros(x.shape, dtype or x.dtype),
    )
    return lean


NUMPY = _lean_numpy()
_NAMESPACES: dict[type, Any] = {np.ndarray: NUMPY}


class Recorder(NamedTuple):
    xp: ModuleType
    target: Literal["numpy", "gpu", "portable"]
    """What will replay it. A portable recording uses the standard's functions alone."""


RECORDER: ContextVar[Recorder | None] = ContextVar("recorder", default=None)
"""Set while a function is recorded. Its constants must then mix with the recorded arrays."""


def namespace(array: Array) -> Any:
    """The array-API namespace of `array`."""
    if recorder := RECORDER.get():
        return recorder.xp
    kind = type(array)
    if kind not in _NAMESPACES:
        _NAMESPACES[kind] = _find_namespace(array)
    return _NAMESPACES[kind]


def _find_namespace(array: Array) -> Any:
    if isinstance(array, np.ndarray | np.generic):
        return NUMPY
    return array_api_compat.array_namespace(array)


@dataclass(frozen=True)
class Backend:
    """Where arrays live and the precision of their floats."""

    xp: ModuleType = NUMPY
    precision: str = "float64"
    device: Any = None

    def asarray(self, values: Any) -> Array:
        """Put host values on this back end, with real and complex floats at its precision."""
        host = np.asarray(values)
        if host.dtype.kind == "f":
            host = host.astype(self.precision, order="C", copy=False)
        elif host.dtype.kind == "c":
            host = host.astype(np.result_type(self.precision, np.complex64), order="C", copy=False)
        return self.xp.asarray(host, device=self.device)

    def put(self, record: Record) -> Record:
        """Put every array of a host record on this back end."""
        return map_arrays(self.asarray, record)


def backend_of(array: Array) -> Backend:
    """The back end that holds the floating-point `array`."""
    xp = namespace(array)
    return Backend(xp, f"float{xp.finfo(array.dtype).bits}", array_api_compat.device(array))


def get_backend(name: str = "numpy", precision: str = "float64") -> Backend:
    """The back end called `name`. One that cannot run here is an error, never a fall back."""
    if name not in BACKENDS:
        raise ChibiError(f"unknown back end {name!r}: choose from {', '.join(BACKENDS)}")
    loaders = {"numpy": lambda: NUMPY, "cupy": _load_cupy, "jax": _load_jax}
    return Backend(loaders[name](), precision)


def _load_cupy() -> Any:
    try:
        import cupy

        cupy.cuda.Device().synchronize()
    except (ImportError, RuntimeError) as error:
        raise ChibiError(
            "the cupy back end needs an NVIDIA GPU and CuPy (the cuda12 or cuda13 extra): "
            + str(error).strip().splitlines()[0]
        ) from error
    _require_recent_gpu(cupy.cuda)
    return namespace(cupy.empty(0))


def _require_recent_gpu(cuda: Any) -> None:
    """The kernel that copies arrays takes a `__grid_constant__`, which came with Volta."""
    capability = int(cuda.Device().compute_capability)
    found = f"this GPU has compute capability {capability / 10}"
    if capability < 70:
        raise ChibiError(
            f"{found}, and the cupy back end needs 7.0 (Volta) or later: choose another GPU "
            "with CUDA_VISIBLE_DEVICES, or use the numpy back end"
        )
    if capability < 75 and cuda.runtime.runtimeGetVersion() >= 13000:
        raise ChibiError(
            f"{found}, and CUDA 13 needs 7.5 or later: install the cuda12 extra in place of cuda13"
        )


def _load_jax() -> Any:
    try:
        import jax
    except ImportError as error:
        raise ChibiError("the jax back end needs JAX: install the jax extra") from error
    # Without this JAX silently rounds float64 to float32.
    jax.config.update("jax_enable_x64", True)
    return jax.numpy


def to_host(record: Any) -> Any:
    """Copy an array, or every array of a record, to NumPy."""
    return map_arrays(_array_to_host, record)


def _array_to_host(array: Array) -> HostArray:
    if array_api_compat.is_cupy_array(array):
        array = array.get()
    elif array_api_compat.is_array_api_strict_namespace(xp := namespace(array)):
        array = np.from_dlpack(array.to_device(xp.Device("CPU_DEVICE")))
    return np.asarray(array)
