"""A template from the user's words: its name, and values with units."""

from collections.abc import Mapping
from os import PathLike

from chibi_fn.errors import ChibiError
from chibi_fn.images.catalogue import named_template
from chibi_fn.images.shape import Parameter, Shape
from chibi_fn.images.shapes import image_shape
from chibi_fn.images.template import Template
from chibi_fn.io import units
from chibi_fn.io.fits_image import Orientation, read_image
from chibi_fn.io.units import Quantity
from chibi_fn.vida.space import check_flux_bounds


def build_template(
    template: str | Template | Shape,
    fix: Mapping[str, Quantity],
    bound: Mapping[str, tuple[Quantity, Quantity]],
    image: str | PathLike[str] | None,
    orientation: Orientation,
) -> Template:
    built = _named(template, image, orientation) if isinstance(template, str) else template
    built = Template.of(built) if isinstance(built, Shape) else built
    if both := sorted(fix.keys() & bound.keys()):
        raise ChibiError(f"{', '.join(both)} cannot be both fixed and bounded")
    for name, ends in {**bound, **{name: (value, value) for name, value in fix.items()}}.items():
        lower, upper = (parameter_value(built.parameter(name), end) for end in ends)
        built = built.bound(name, lower, upper)
    if not any(shape.centred for shape in built.shapes):
        raise ChibiError("a constant alone has nothing to fit")
    check_flux_bounds(built)
    return built


def parameter_value(parameter: Parameter, value: Quantity) -> float:
    """In radians, or a pure number. An angle needs its unit, unless it is zero."""
    try:
        bare = float(value)
    except (TypeError, ValueError):
        bare = None
    if parameter.kind not in ("number", "flux"):
        return 0.0 if bare == 0 else units.angle(value, parameter.name)
    if bare is None:
        raise ChibiError(f"{parameter.name} needs a plain number, not {value!r}")
    return bare


def _named(text: str, image: str | PathLike[str] | None, orientation: Orientation) -> Template:
    wanted = "image" in (term.strip().lower() for term in text.split("+"))
    if wanted != (image is not None):
        raise ChibiError("the template named image, and only it, needs --template-image FILE")
    if image is None:
        return named_template(text)
    given = read_image(image, orientation=orientation)
    return named_template(text, {"image": image_shape(given.pixels, given.grid)})
