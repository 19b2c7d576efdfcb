"""Templates by name: `ring`, `disk+constant`, `cosine-ring:1:4+gaussian`."""

import operator
from collections.abc import Callable, Mapping
from functools import reduce

from chibi_fn.errors import ChibiError
from chibi_fn.images import shapes
from chibi_fn.images.outlines import circular, elliptical, stretched
from chibi_fn.images.rings import GaussianProfile, JohnsonProfile, PowerLawProfile, ring, tida_ring
from chibi_fn.images.shape import Shape
from chibi_fn.images.template import Template

MAX_HARMONICS = 16
MAX_COMPONENTS = 16

SHAPES = {
    shape.name: shape
    for shape in (
        ring("general-ring"),
        ring("gaussian-ring", circular, harmonics=0),
        ring("slashed-ring", circular),
        ring("elliptical-ring", harmonics=0),
        tida_ring("tida-ring"),
        shapes.GAUSSIAN,
        shapes.ROUND_GAUSSIAN,
        shapes.LARGE_GAUSSIAN,
        shapes.DISK,
        shapes.SPIRAL,
        shapes.CONSTANT,
    )
}
_FAMILIES: dict[str, Callable[..., Shape]] = {
    "cosine-ring": lambda name, n=1, m=4: ring(name, elliptical, GaussianProfile(n), m),
    "stretched-ring": lambda name, n=0, m=1: ring(name, stretched, GaussianProfile(n), m),
    "power-law-ring": lambda name, m=1: ring(name, stretched, PowerLawProfile(), m),
    "johnson-ring": lambda name, m=1: ring(name, stretched, JohnsonProfile(), m),
}
SUMS = {"ring": "general-ring+constant", "double": "gaussian+gaussian+large-gaussian+constant"}
NAMES = (*SUMS, *SHAPES, *_FAMILIES)


def named_template(text: str, extra: Mapping[str, Shape] | None = None) -> Template:
    """The sum of the templates named in `text`. `extra` adds shapes to the known ones."""
    known = SHAPES | dict(extra or {})
    terms = [term.strip().lower().replace("_", "-") for term in text.split("+")]
    if len(terms) > MAX_COMPONENTS:
        raise ChibiError(f"a template can sum at most {MAX_COMPONENTS} names")
    return reduce(operator.add, (_term(term, known) for term in terms))


def _term(term: str, known: Mapping[str, Shape]) -> Template:
    if term in SUMS:
        return named_template(SUMS[term])
    if term in known:
        return Template.of(known[term])
    name, *orders = term.split(":")
    if name not in _FAMILIES:
        raise ChibiError(f"unknown template {term!r}: choose from {', '.join(NAMES)}")
    allowed = [str(order) for order in range(MAX_HARMONICS + 1)]
    try:
        return Template.of(_FAMILIES[name](name, *map(allowed.index, orders)))
    except (TypeError, ValueError) as error:
        raise ChibiError(
            f"{term!r}: harmonics run from 0 to {MAX_HARMONICS}, as in cosine-ring:1:4 "
            "(width, brightness) or johnson-ring:2 (brightness)"
        ) from error
