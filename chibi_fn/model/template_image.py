"""A VIDA template on the grid, as a function of hyperparameters."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from chibi_fn.backend import Array, Backend, namespace
from chibi_fn.errors import ChibiError
from chibi_fn.images.catalogue import NAMES, named_template
from chibi_fn.images.shape import Shape, Values
from chibi_fn.images.shapes import image_shape
from chibi_fn.images.template import FLUX, Tables, Template, pixel_centres
from chibi_fn.model.registry import Factory, Piece, Registry
from chibi_fn.model.spec import ModelSpec

IMAGE = "image"
"""The component that `ModelSpec.mean_image` gives."""
_DARKEST = 1e-12
"""Of the mean pixel. It keeps logarithms finite, and subnormal numbers out."""


def _catalogued(name: str, *orders: int) -> Template:
    return named_template(":".join((name, *map(str, orders))))


TEMPLATES = Registry("template", {name: partial(_catalogued, name) for name in (*NAMES, IMAGE)})


def register_template(name: str, shape: Shape | Factory) -> None:
    """Make a `Shape` of your own, or a function that gives one, a name for `image`'s `template`."""
    TEMPLATES.register(name, partial(Template.of, shape) if isinstance(shape, Shape) else shape)


def template_of(spec: ModelSpec) -> Template:
    return reduce(operator.add, (_made(piece, spec) for piece in spec.template))


def _made(piece: Piece, spec: ModelSpec) -> Template:
    if piece.name == IMAGE and spec.mean_image is not None:
        return Template.of(image_shape(spec.mean_image, spec.grid))
    made = TEMPLATES.make(piece)
    if not isinstance(made, Shape | Template):
        raise ChibiError(f"the template {piece.name} must be a Shape or a Template")
    return Template.of(made) if isinstance(made, Shape) else made


class _Ranges(NamedTuple):
    """Arrays `[parameters]`."""

    lower: Array
    span: Array
    turns: Array
    """1 for an angle that goes round freely."""
    shares: Array
    """1 for the flux fractions that share what the others leave."""
    is_flux: Array


@dataclass(frozen=True)
class TemplateImage:
    """In double precision, which the templates' formulas need, whatever that of its argument."""

    template: Template
    tables: Tables
    x: Array
    y: Array
    ranges: _Ranges

    @classmethod
    def of(cls, spec: ModelSpec, backend: Backend) -> "TemplateImage":
        template, own = template_of(spec), spec.template_parameters
        if template.names != [each.name for each in own]:
            raise ChibiError("the registered template's parameters are not those of this run")
        rows = [
            (p.size * p.lower, p.size * (p.upper - p.lower), p.turns, p.shares, q.kind == "flux")
            for p, q in zip(own, template.parameters, strict=True)
        ]
        double = replace(backend, precision="float64")
        ranges = double.put(_Ranges(*np.array(rows, float).T))
        return cls(template, template.tables(double), *pixel_centres(spec.grid, double), ranges)

    def values(self, hyper: Array) -> tuple[Array, Callable[[Array], Array]]:
        """The template's parameter vector, in radians, and the pullback from it."""
        xp, (lower, span, turns, shares, is_flux) = namespace(hyper), self.ranges
        h = xp.astype(hyper, xp.float64)
        tanh = xp.tanh(0.5 * h)
        alone = lower + span * (0.5 + 0.5 * tanh) + turns * h
        weight = shares * xp.exp(shares * h)
        weight = weight / xp.sum(weight, axis=-1, keepdims=True)
        rest = 1 - xp.sum(alone * is_flux, axis=-1, keepdims=True)

        def pullback(of: Array) -> Array:
            of_rest = xp.sum(of * weight, axis=-1, keepdims=True)
            by_itself = (of - of_rest * is_flux) * (0.25 * span * (1 - tanh * tanh) + turns)
            return xp.astype(by_itself + rest * weight * (of - of_rest), hyper.dtype)

        return alone + rest * weight, pullback

    def __call__(self, hyper: Array) -> tuple[Array, Callable[[Array], Array]]:
        """The image `[..., pixels]`, with a mean of one, and the pullback from it."""
        xp, (vector, pull_values) = namespace(hyper), self.values(hyper)
        parts = [self._component(*each) for each in self.template.split(vector, self.tables)]
        image = sum((light for light, _ in parts), _DARKEST)

        def pullback(of_image: Array) -> Array:
            of = xp.astype(of_image, xp.float64)
            return pull_values(xp.concat([each for _, pull in parts for each in pull(of)], axis=-1))

        return xp.astype(image, hyper.dtype), pullback

    def _component(
        self, shape: Shape, values: Values
    ) -> tuple[Array, Callable[[Array], list[Array]]]:
        xp, pixels = namespace(self.x), self.x.shape[0]
        light, slopes = shape.with_slopes(values, self.x, self.y)
        total = partial(xp.sum, axis=-1, keepdims=True)
        scale = pixels / total(light)

        def pullback(of: Array) -> list[Array]:
            of_flux = total(of * light) * scale
            of_light = (of - of_flux / pixels) * (values[FLUX.name] * scale)
            own = (total(of_light * slopes.get(p.name, 0.0)) for p in shape.parameters)
            return [*own, of_flux]

        return light * (values[FLUX.name] * scale), pullback
