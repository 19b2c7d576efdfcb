"""Array back ends. The only package that names CuPy or JAX."""

from chibi_fn.backend.arrays import (
    BACKENDS,
    Array,
    Backend,
    HostArray,
    backend_of,
    get_backend,
    namespace,
    to_host,
)
from chibi_fn.backend.control import accelerate
from chibi_fn.backend.derivatives import jvp, vjp, with_gradient
from chibi_fn.backend.primitives import linear, matmul, sum_of_products
from chibi_fn.backend.records import map_arrays

__all__ = [
    "BACKENDS",
    "Array",
    "Backend",
    "HostArray",
    "accelerate",
    "backend_of",
    "get_backend",
    "jvp",
    "linear",
    "map_arrays",
    "matmul",
    "namespace",
    "sum_of_products",
    "to_host",
    "vjp",
    "with_gradient",
]
