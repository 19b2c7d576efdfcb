"""Measurements as table rows: columns with their units in their names, and a status."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from chibi_fn.backend import Array, HostArray, to_host
from chibi_fn.images.grid import UAS, Grid
from chibi_fn.images.shape import CENTRE, SKY_KINDS, Parameter, angle, length, number
from chibi_fn.images.template import Template
from chibi_fn.vida.divergences import Divergence
from chibi_fn.vida.fit import Fit, fit_template, wrap
from chibi_fn.vida.judgement import objections
from chibi_fn.vida.rex import Rex, extract_rings
from chibi_fn.vida.search import difficulty

OK, FAILED, WRONG_TEMPLATE, NOT_CONVERGED = "ok", "failed: ", "wrong template: ", "not converged"
_REASONS_SHOWN = 4
_ANY = (-math.inf, math.inf)


class Column(NamedTuple):
    name: str
    unit: float
    """In radians, or 1 for a pure number."""
    period: float = 0.0
    """Of an angle that wraps, in degrees."""


def column_of(parameter: Parameter) -> Column:
    if parameter.kind in SKY_KINDS:
        return Column(f"{parameter.name}_uas", UAS)
    if parameter.kind == "angle":
        period = 360 / parameter.order if parameter.order else 0.0
        return Column(f"{parameter.name}_deg", math.radians(1), period)
    return Column(parameter.name, 1.0)


class Measurement(Protocol):
    """What is measured in each image of an ensemble."""

    @property
    def columns(self) -> list[Column]: ...

    @property
    def cost(self) -> float:
        """Roughly, relative to fitting one ring."""

    def __call__(self, images: Array, grid: Grid) -> tuple[list[str], HostArray]:
        """The status of each of `images[n, y, x]`, and the values `[n, columns]`."""

    def describe(self) -> Any:
        """Everything that decides the result, in a form that is the same in every process."""


@dataclass(frozen=True)
class TemplateFit:
    """VIDA."""

    template: Template
    divergence: Divergence
    seed: int = 0
    effort: int = 1

    @property
    def cost(self) -> float:
        return 1 + 10 * self.effort * (difficulty(self.template) + self.effort - 1)

    @property
    def columns(self) -> list[Column]:
        example = np.ones((1, len(self.template.names)))
        return [Column("divergence", 1.0), *(column_of(p) for p, _ in self._features(example))]

    def __call__(self, images: Array, grid: Grid) -> tuple[list[str], HostArray]:
        options = {"seed": self.seed, "effort": self.effort}
        fit = fit_template(images, grid, self.template, self.divergence, **options)
        reasons, fit = objections(images, grid, self.template, self.divergence, fit), to_host(fit)
        values = np.column_stack([fit.divergence, *_in_column_units(self._features(fit.vector))])
        return [
            self._status(Fit(*row), why) for why, *row in zip(reasons, *fit, strict=True)
        ], values

    def describe(self) -> Any:
        # A user's formulas have no stable name, so they are known by what they give.
        x, y = np.random.default_rng(0).normal(size=(2, 1, 16))
        vector = np.linspace(0.3, 0.7, len(self.template.names))[None]
        tables = tuple(dict(shape.tables) for shape in self.template.shapes)
        light = [s.brightness(values, x, y) for s, values in self.template.split(vector, tables)]
        misfit = self.divergence(x**2 / np.sum(x**2), y**2 / np.sum(y**2), np.ones_like(x)).value
        probe = [f"{value:.8e}" for each in (*light, misfit) for value in np.ravel(each)]
        fixed = [
            (s.anchor, [each.tobytes() for each in s.tables.values()]) for s in self.template.shapes
        ]
        return self.template.parameters, self.template.bounds, probe, fixed, self.seed, self.effort

    def _status(self, fit: Fit, objection: str) -> str:
        if not np.isfinite(fit.divergence):
            return FAILED + "the template gives no finite divergence"
        if objection:
            return WRONG_TEMPLATE + objection
        bounded = [name for name, at in zip(self.template.names, fit.on_bound, strict=True) if at]
        notes = {
            NOT_CONVERGED: not fit.converged,
            f"on a bound: {' '.join(bounded)}": bounded,
            "the template hides on empty pixels": fit.divergence < -1e-9,
        }
        return "; ".join(note for note, applies in notes.items() if applies) or OK

    def _features(self, vector: HostArray) -> list[tuple[Parameter, HostArray]]:
        """Each component's parameters, what it derives, and its place relative to the main one."""
        template, features = self.template, []
        parts = list(template.split(vector, tuple({} for _ in template.components)))
        origin = parts[template.main][1]
        for index, (shape, values) in enumerate(parts):
            own = [(p, values[p.name]) for p in template.components[index].parameters]
            own += [(p, wrap(formula(values), p.order)) for p, formula in shape.derived]
            if shape.centred and index != template.main and "x" in origin:
                east, north = values["x"] - origin["x"], values["y"] - origin["y"]
                own.append((length("separation"), np.hypot(east, north)))
                own.append((angle("position_angle"), wrap(np.arctan2(east, north), 1)))
            prefix = template.prefixes[index]
            features += [(replace(p, name=prefix + p.name), value[:, 0]) for p, value in own]
        return features


_REX_PARAMETERS = (
    *map(length, ("diameter", "diameter_std", "width", "width_std")),
    number("dispersion", _ANY),
    number("ellipticity", _ANY),
    length("ellipse_diameter"),
    number("slash", _ANY),
    angle("slash_angle"),
    *CENTRE,
    number("floor", _ANY),
)


@dataclass(frozen=True)
class RingExtraction:
    """REx."""

    floor_radius: float | None = None
    noise: float = 0.0
    cost = 1.0

    @property
    def columns(self) -> list[Column]:
        return [column_of(parameter) for parameter in _REX_PARAMETERS]

    def __call__(self, images: Array, grid: Grid) -> tuple[list[str], HostArray]:
        found: Rex = to_host(
            extract_rings(images, grid, floor_radius=self.floor_radius, noise=self.noise)
        )
        values = _in_column_units([(p, getattr(found, p.name)) for p in _REX_PARAMETERS])
        statuses = [OK if is_ring else FAILED + "no ring was found" for is_ring in found.is_ring]
        return statuses, np.column_stack(values)

    def describe(self) -> Any:
        return self


def left_out(statuses: Iterable[str]) -> dict[str, int]:
    """How many rows have each status but `ok`, the commonest first. No summary takes them in."""
    return dict(Counter(status for status in statuses if status != OK).most_common())


def left_out_text(counts: Mapping[str, int]) -> str:
    """A sentence on the result of `left_out`, or nothing."""
    total, shown = sum(counts.values()), list(counts.items())[:_REASONS_SHOWN]
    reasons = [f"{count:,} ({status})" for status, count in shown]
    if others := total - sum(count for _, count in shown):
        reasons.append(f"{others:,} for other reasons")
    return f"Left out: {', '.join(reasons)}." if total else ""


def _in_column_units(features: list[tuple[Parameter, HostArray]]) -> list[HostArray]:
    return [values / column_of(parameter).unit for parameter, values in features]
