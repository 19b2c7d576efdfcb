"""A model and its data, as one log density of the sampler's positions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from chibi_fn.backend import Array, Backend, HostArray, namespace, with_gradient
from chibi_fn.backend.control import recorded
from chibi_fn.backend.replay.recording import graph_of
from chibi_fn.backend.sparse import Sparse
from chibi_fn.data.observation import Observation
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.model.composition import Model
from chibi_fn.model.instrument.gains import FittedGains, GainCoordinates
from chibi_fn.model.likelihood import Prediction, misfit
from chibi_fn.model.parameters import Parameters
from chibi_fn.model.piece import Piece, Values


class Parts(NamedTuple):
    """Of a position, in order."""

    fields: Array
    """`[..., maps, pixels]`: ln I₀ up to a constant, then each spectral map less its offset."""
    scalars: Array
    gains: Array

    def join(self) -> Array:
        xp = namespace(self.fields)
        fields = xp.reshape(self.fields, (*self.scalars.shape[:-1], -1))
        return xp.concat((fields, self.scalars, self.gains), axis=-1)


@dataclass(frozen=True, eq=False)
class Posterior:
    """Call it on positions `[..., size]` for the unnormalised log density and its gradient.

    Its constants stay on the host, so that one posterior serves positions on any back end.
    """

    model: Model
    rows: Visibilities
    parameters: Parameters
    backend: Backend
    """Where it is sampled."""

    @classmethod
    def of(
        cls, model: Model, rows: Visibilities, backend: Backend, order: Sequence[str] = ()
    ) -> "Posterior":
        """`order` names scalars in the order in which a run's checkpoints have them."""
        place = {name: at for at, name in enumerate(order)}
        scalars = sorted(model.declared(rows), key=lambda each: place.get(each.name, len(place)))
        rows = model.noise.first_guess(rows) if model.noise else rows
        return cls(model, rows, Parameters(scalars, model.priors), backend)

    def __call__(self, position: Array) -> tuple[Array, Array]:
        return self._with_gradient(self._placed(position))

    def log_density(self, position: Array) -> Array:
        """The value alone, at half the cost."""
        return self._value(self._placed(position))

    def stored(self, position: Array) -> dict[str, Array]:
        """What a run keeps of each draw, by its path there."""
        return self._stored(self._placed(position))

    @cached_property
    def field_shape(self) -> tuple[int, int]:
        model = self.model
        return (1 + len(model.maps), model.grid.size) if model.has_fields else (0, 1)

    @cached_property
    def size(self) -> int:
        gains = self.gain_coordinates.size if self.model.gains else 0
        return math.prod(self.field_shape) + self.parameters.size + gains

    @property
    def gain_coordinates(self) -> GainCoordinates:
        assert self.model.gains is not None
        return self.model.gains.coordinates(self.rows, self.model.noise)

    @cached_property
    def residual_count(self) -> int:
        position = np.empty((1, self.size), self.backend.precision)
        graph = graph_of(lambda at: self.residual(self.split(at)), (position,), "numpy")
        return int(graph.result.size)

    def split(self, position: Array) -> Parts:
        start = math.prod(self.field_shape)
        end = start + self.parameters.size
        shape = (*position.shape[:-1], *self.field_shape)
        fields = namespace(position).reshape(position[..., :start], shape)
        return Parts(fields, position[..., start:end], position[..., end:])

    def moved(self, position: Array, entry: str, change: Array) -> Parts:
        """With `change[..., 1]` added to a scalar, on its scale without bounds."""
        parts = self.split(position)
        return parts._replace(scalars=parts.scalars + change * self.parameters.step_of(entry))

    @cached_property
    def on_host(self) -> "Posterior":
        """For light work that is done too seldom to be worth compiling."""
        return replace(self, backend=Backend(precision=self.backend.precision))

    def coordinates_of(self, piece: Piece | None) -> HostArray:
        """Which of the scalars' coordinates belong to `piece`, or to one within it."""
        own = [
            each.name
            for part in (piece.walk() if piece else ())
            for each in part.scalars(self.rows)
        ]
        return self.parameters.coordinates_of(own)

    def loosened(self, fraction: float) -> "Posterior":
        """With that fraction of each amplitude added to its noise. Positions keep their meaning."""
        return replace(self, rows=self.rows.loosened(fraction)) if fraction else self

    def values(self, parts: Parts) -> Values:
        """All but the gains."""
        found = {**self.parameters.values(parts.scalars), "fields": parts.fields}
        for piece in reversed([*self.model.walk()]):
            found |= piece.derived(found, self.rows)
        return found

    def log_prior(self, parts: Parts, *, of_white: bool = False) -> Array:
        """Of the scalars and the fields, or `of_white` of the white noise that makes the fields."""
        total = self.parameters.log_prior(parts.scalars)
        if self.model.has_fields:
            total = total + self.model.raster.log_prior(self.values(parts), of_white=of_white)
        return total

    def log_likelihood(self, parts: Parts) -> Array:
        """With the prior of the gains."""
        values, predicted, gains = self._compared(parts)
        terms = [each(values, self.rows, predicted) for each in self.model.likelihood]
        total = sum(namespace(each).sum(each, axis=-1) for each in terms)
        return total + gains.log_prior if gains else total

    def residual(self, parts: Parts) -> Array:
        """Numbers in units of their noise, whose Jacobian gives the sampler its metric."""
        values, predicted, gains = self._compared(parts)
        terms = [each.residual(values, self.rows, predicted) for each in self.model.likelihood]
        return namespace(parts.scalars).concat(terms + ([gains.tension] if gains else []), axis=-1)

    def _compared(self, parts: Parts) -> tuple[Values, Prediction, FittedGains | None]:
        model, rows = self.model, self.rows
        # The sampler moves these with no look at the likelihood, which must then not see them.
        hidden = model.raster.prior_scalars(rows) if model.has_fields else ()
        values = {name: each for name, each in self.values(parts).items() if name not in hidden}
        seen = model.predict(values, rows, gains=False)
        if not model.gains:
            xp = namespace(seen)
            power = (xp.real(seen) ** 2 + xp.imag(seen) ** 2) / rows.sigma**2
            return values, Prediction(model.sky, seen, misfit(rows, seen), power), None
        gains = self.gain_coordinates(values, seen, parts.gains)
        values |= gains.values
        measured = model.gains(values, rows, seen)
        return values, Prediction(model.sky, measured, gains.residual, gains.power), gains

    def _log_density(self, position: Array) -> Array:
        parts = self.split(position)
        return self.log_likelihood(parts) + self.log_prior(parts)

    def _draw(self, position: Array) -> dict[str, Array]:
        parts, found = self.split(position), {}
        values, predicted, _ = self._compared(parts)
        values = {**self.values(parts), **values}
        for block in self.model.blocks(self.rows):
            value = values[block.name]
            value = value % block.period if block.period else value
            found[f"posterior/{block.name}"] = value if block.dimensions else value[..., 0]
        return found | {"sample_stats/reduced_chi2": self._reduced_chi2(values, predicted)}

    def _reduced_chi2(self, values: Values, predicted: Prediction) -> Array:
        """Of each band."""
        rows, closures = self.rows, self.model.closures
        judge = closures or self.model.noise
        residual = judge.residual(values, rows, predicted) if judge else predicted.residual
        band = np.tile(rows.band, 2)
        degrees = np.bincount(band, closures.layout(rows).is_closure.ravel() if closures else None)
        mean = scipy.sparse.csr_array((1 / degrees[band], (band, np.arange(len(band)))))
        return Sparse(mean)(residual * residual)

    def _placed(self, position: Array) -> Array:
        return self.backend.asarray(position) if type(position) is np.ndarray else position

    @cached_property
    def _with_gradient(self) -> Callable[[Array], tuple[Array, Any]]:
        return with_gradient(self._log_density)

    @cached_property
    def _value(self) -> Callable[[Array], Array]:
        return recorded(self._log_density)

    @cached_property
    def _stored(self) -> Callable[[Array], dict[str, Array]]:
        return recorded(self._draw)


def build_posterior(
    bands: Sequence[Observation],
    segments: Sequence[HostArray] | None,
    model: Model,
    backend: Backend,
) -> Posterior:
    """`segments` gives, for each band, the gain segment of each row. None takes its scans."""
    return Posterior.of(model, Visibilities.of(bands, segments), backend)
