"""What a template component is: named parameters and a formula for its brightness."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from chibi_fn.backend import Array, HostArray, namespace
from chibi_fn.images.slopes import Sloped

Values: TypeAlias = Mapping[str, Array]
Kind: TypeAlias = Literal["position", "length", "ripple", "number", "angle", "flux"]
"""A length is positive; a ripple is a length that may vanish. These and positions are angles on
the sky, in the unit of the grid."""
SKY_KINDS = ("position", "length", "ripple")


@dataclass(frozen=True)
class Parameter:
    """One number of a shape. Make it with `length`, `number` or `angle`."""

    name: str
    kind: Kind
    limits: tuple[float, float] = (-math.inf, math.inf)
    """On the sky, in fields of view."""
    start: tuple[float, float] = (0.0, 0.0)
    """The range that first guesses are drawn from. On the sky, in radii of the feature found."""
    order: int = 0
    """An angle that repeats this many times in a turn; 0 for any other parameter."""
    amplitude: str = ""
    """For an angle, the parameter whose direction it gives."""


def length(name: str, start: tuple[float, float] = (1.5, 2.5), *, least: float = 0.0) -> Parameter:
    """A positive size on the sky, of at least `least` fields of view."""
    return Parameter(name, "length", (least, 4.0), start)


def number(
    name: str, limits: tuple[float, float], start: tuple[float, float] | None = None
) -> Parameter:
    """A pure number within `limits`."""
    return Parameter(name, "number", limits, start or limits)


def angle(name: str, *, order: int = 1, amplitude: str = "") -> Parameter:
    """A direction east of north: `order` is 1 for an arrow and 2 for an axis."""
    return Parameter(
        name, "angle", start=(0.0, 2 * math.pi / order), order=order, amplitude=amplitude
    )


CENTRE = (Parameter("x", "position"), Parameter("y", "position"))


@dataclass(frozen=True)
class Shape:
    """A template component.

    `formula(values, x, y)` gives the brightness, on any scale, at offsets east and north of the
    centre. The centre's parameters `x` and `y` are added to `own`. The formula may return a
    `Sloped` with its derivatives; otherwise they are found by central differences.
    """

    name: str
    own: tuple[Parameter, ...]
    formula: Callable[[Values, Array, Array], Sloped | Array]
    hollow: bool = False
    """Its centre is dark, so first guesses come from rings in the image, not from blobs."""
    rugged: bool = False
    """Its fit has many local minima and needs the global search."""
    background: bool = False
    """It soaks up stray flux, so a fit may leave it empty or at its limits."""
    centred: bool = True
    anchor: tuple[float, float] = (0.0, 0.0)
    """Where its light lies when `x` and `y` are zero."""
    derived: tuple[tuple[Parameter, Callable[[Values], Array]], ...] = ()
    """Further columns to report."""
    tables: Mapping[str, HostArray] = field(default_factory=dict, compare=False)
    """Fixed arrays, which reach the formula among its values, on the right device."""

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return self.own + CENTRE if self.centred else self.own

    def brightness(self, values: Values, x: Array, y: Array) -> Array:
        """At the points `[..., points]`, for values `[..., 1]`."""
        result = self.evaluate(values, x, y)
        return result.value if isinstance(result, Sloped) else result

    def with_slopes(self, values: Values, x: Array, y: Array) -> Sloped:
        result = self.evaluate(values, x, y)
        if isinstance(result, Sloped):
            return result
        return Sloped(result, {p.name: self._difference(p, values, x, y) for p in self.parameters})

    def evaluate(self, values: Values, x: Array, y: Array) -> Sloped | Array:
        if self.centred:
            x, y = x - values["x"], y - values["y"]
        return self.formula(values, x, y)

    def _difference(self, parameter: Parameter, values: Values, x: Array, y: Array) -> Array:
        xp = namespace(x)
        span = xp.max(x, axis=-1, keepdims=True) - xp.min(x, axis=-1, keepdims=True)
        step = 1e-7 * span if parameter.kind in SKY_KINDS else 1e-6
        above, below = (
            self.brightness({**values, parameter.name: values[parameter.name] + offset}, x, y)
            for offset in (step, -step)
        )
        return (above - below) / (2 * step)
