"""A VIDA template as a raster's mean image."""

import operator
from collections.abc import Sequence
from contextvars import Context
from dataclasses import replace
from functools import cached_property, partial, reduce

import numpy as np

from chibi_fn.backend import Array, Backend, HostArray, namespace
from chibi_fn.backend.replay.nodes import with_pullback
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.errors import ChibiError
from chibi_fn.images.catalogue import NAMES, named_template
from chibi_fn.images.grid import Grid
from chibi_fn.images.shape import Shape
from chibi_fn.images.shapes import image_shape
from chibi_fn.images.slopes import Sloped
from chibi_fn.images.template import FLUX, Template, pixel_centres
from chibi_fn.model.parameters import Scalar
from chibi_fn.model.piece import Call, Piece, Values
from chibi_fn.model.priors import Link, Prior
from chibi_fn.model.registry import Factory, Registry, UnknownPiece
from chibi_fn.model.sky.mean_image import MeanImage

IMAGE = "image"
"""The component that `TemplateMean.pixels` gives."""
_DARKEST = 1e-12
"""Of the mean pixel. It keeps logarithms finite, and subnormal numbers out."""


def _catalogued(name: str, *orders: int) -> Template:
    return named_template(":".join((name, *map(str, orders))))


TEMPLATES = Registry("template", {name: partial(_catalogued, name) for name in (*NAMES, IMAGE)})


def register_template(name: str, shape: Shape | Factory) -> None:
    """Make a `Shape` of your own, or a function that gives one, a name for `image`'s `template`."""
    TEMPLATES.register(name, partial(Template.of, shape) if isinstance(shape, Shape) else shape)


def template_of(components: Sequence[Call], pixels: HostArray | None, grid: Grid) -> Template:
    def made(call: Call) -> Template:
        is_image = call.name == IMAGE and pixels is not None
        own = image_shape(np.asarray(pixels), grid) if is_image else TEMPLATES.make(call)
        if not isinstance(own, Shape | Template):
            raise ChibiError(f"the template {call.name} must be a Shape or a Template")
        return Template.of(own) if isinstance(own, Shape) else own

    return reduce(operator.add, map(made, components))


class TemplateParameter(Piece):
    """It is uniform: between its bounds, round the circle, or over the ways to share the flux."""

    name: str
    unit: str = ""
    size: float = 1.0
    """Of the unit, in radians."""
    lower: float = 0.0
    upper: float = 0.0
    period: float = 0.0
    """Of an angle that goes round freely."""
    shares: bool = False
    """Whether it is among the flux fractions that share what the bounded ones leave."""

    @property
    def stored_name(self) -> str:
        return f"{self.name}_{self.unit}" if self.unit else self.name


class TemplateMean(MeanImage):
    """In double precision, which the templates' formulas need, whatever that of the values."""

    components: Sequence[Call]
    parameters: Sequence[TemplateParameter]
    pixels: HostArray | None = None
    """`[y, x]`: those of the component named `image`."""

    def scalars(self, rows: Visibilities) -> Sequence[Scalar]:
        return self._scalars

    @cached_property
    def _scalars(self) -> list[Scalar]:
        def prior(own: TemplateParameter) -> Prior:
            if own.shares:
                return replace(Prior.exponential(1.0), scale=float(len(self._shares) > 1))
            turning = Prior(Link(span=1 / own.size))
            return turning if own.period else Prior.uniform(own.lower, own.upper)

        return [
            Scalar(p.stored_name, prior(p), p.unit, "", p.period, p.shares) for p in self.parameters
        ]

    @cached_property
    def _shares(self) -> list[str]:
        return [each.stored_name for each in self.parameters if each.shares]

    def derived(self, values: Values, rows: Visibilities) -> Values:
        return self._fractions(values)

    def _fractions(self, values: Values) -> Values:
        """Those that share what the bounded ones leave, from their weights."""
        bounded = [p.name for p in self.parameters if p.name.endswith(FLUX.name) and not p.shares]
        rest = 1 - sum(values[name] for name in bounded)
        total = sum(values[name] for name in self._shares)
        return {name: values[name] * (rest / total) for name in self._shares}

    def __call__(self, values: Values, grid: Grid) -> Array:
        if any(prior.scale for each in self._scalars for prior in each.priors):
            return self._image(values, grid)
        fixed = {each.stored_name: np.array([each.lower]) for each in self.parameters}
        fixed |= self._fractions(fixed | dict.fromkeys(self._shares, np.ones(1)))
        return Context().run(self._image, fixed, grid)

    def _image(self, values: Values, grid: Grid) -> Array:
        template = template_of(self.components, self.pixels, grid)
        if template.names != [each.name for each in self.parameters]:
            raise UnknownPiece("the registered template's parameters are not those of this run")
        given = [values[each.stored_name] for each in self.parameters]
        xp, image = namespace(given[0]), _DARKEST
        vector = xp.astype(xp.concat(given, axis=-1), xp.float64) * np.array(
            [p.size for p in self.parameters]
        )
        x, y = map(xp.asarray, pixel_centres(grid, Backend()))
        for shape, own in template.split(vector, template.tables(Backend())):
            light = _light(shape, own, x, y)
            image = image + light * (own[FLUX.name] / xp.mean(light, axis=-1, keepdims=True))
        return xp.astype(image, given[0].dtype)


def _light(shape: Shape, values: Values, x: Array, y: Array) -> Array:
    """Any slopes that a shape has for fitting features are used, for they hold at its centre."""
    if not isinstance(light := shape.evaluate(values, x, y), Sloped):
        return light
    inputs, slopes = [values[name] for name in light.slopes], light.slopes.values()
    return with_pullback(
        light.value, inputs, lambda of: [partial(operator.mul, of, s) for s in slopes]
    )
