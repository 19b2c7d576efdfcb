"""A form of `clip` that is fast on every back end."""

from chibi_fn.backend.arrays import Array, namespace


def clamp(array: Array, lower: Array, upper: Array) -> Array:
    """`clip`, which array-api-compat builds from masks, and NumPy wraps in slow checks."""
    xp = namespace(array)
    return xp.minimum(xp.maximum(array, lower), upper)
