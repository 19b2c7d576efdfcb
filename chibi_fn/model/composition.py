"""A model: a sky, seen through an instrument, and compared with the data by a likelihood."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from functools import cached_property
from typing import Any

import numpy as np

from chibi_fn.backend import Array, namespace
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.errors import ChibiError
from chibi_fn.images.grid import Grid
from chibi_fn.model.instrument import Instrument
from chibi_fn.model.instrument.gains import StationGains
from chibi_fn.model.likelihood import GaussianNoise, Likelihood
from chibi_fn.model.likelihood.closures import Closures
from chibi_fn.model.likelihood.fitted_noise import FittedNoise
from chibi_fn.model.likelihood.measured_flux import MeasuredFlux
from chibi_fn.model.likelihood.pin import Pin
from chibi_fn.model.likelihood.tether import Tether
from chibi_fn.model.parameters import Block, Scalar
from chibi_fn.model.piece import Absent, Call, Piece, Values
from chibi_fn.model.registry import REGISTERED, Factory, require_plain_name
from chibi_fn.model.sky import Sky, SkySum
from chibi_fn.model.sky.fields import Matern
from chibi_fn.model.sky.raster import Raster
from chibi_fn.model.sky.spectrum import SpectralMap

_RESERVED = "chain", "draw", "x", "y", "term", "map", "band", "gain", "station", "fields"


class Model(Piece):
    """`instrument` and `likelihood` are each one piece or a list of them."""

    sky: Sky
    instrument: Sequence[Instrument] = ()
    """Jones terms, from the sky inwards."""
    likelihood: Sequence[Likelihood] = (GaussianNoise(),)
    """Their log densities add."""
    priors: Mapping[str, Call] = field(default_factory=dict)
    """In place of those that the pieces declare, by entries such as `flux` or `sigma[0]`."""

    def __post_init__(self) -> None:
        for name, kind in ("sky", Sky), ("instrument", Instrument), ("likelihood", Likelihood):
            given: Any = getattr(self, name)
            pieces = (
                tuple(given) if isinstance(given, list | tuple) and kind is not Sky else (given,)
            )
            if not all(isinstance(each, kind | Absent) for each in pieces):
                raise ChibiError(
                    f"a model's {name} is made of {kind.__name__} pieces, not {given!r}"
                )
            if kind is not Sky:
                object.__setattr__(self, name, pieces)
        if any(each.find(StationGains) for each in self.instrument[: -1 if self.gains else None]):
            raise ChibiError("StationGains comes once, and last in the instrument")
        if self.gains and self.closures:
            raise ChibiError("closures do not depend on gains: leave StationGains out")

    def predict(self, values: Values, rows: Visibilities, *, gains: bool = True) -> Array:
        """`[..., rows]`: what the array would measure without noise, or else without `gains`."""
        visibility = self.sky(values, rows)
        for term in self.instrument:
            if gains or term is not self.gains:
                visibility = term(values, rows, visibility)
        return visibility

    def stored(self) -> Sequence[Block]:
        has_outer_flux = self.find(SkySum) or self.find(MeasuredFlux)
        return [Block("total_flux", ("band",), "Jy")] if has_outer_flux else []

    def derived(self, values: Values, rows: Visibilities) -> Values:
        if not self.stored():
            return {}
        seen = self.sky(values, rows.zero_spacing)
        return {"total_flux": namespace(seen).real(seen)}

    def declared(self, rows: Visibilities) -> list[Scalar]:
        return [scalar for piece in self.walk() for scalar in piece.scalars(rows)]

    def blocks(self, rows: Visibilities) -> list[Block]:
        """Every array that is stored of a draw. The scalars are in the order of a position."""
        found = [scalar.block(self.priors) for scalar in self.declared(rows)]
        names = [*_RESERVED, *(each.name for each in found)]
        for block in (each for piece in self.walk() for each in piece.stored()):
            found.append(block)
            names.append(block.name)
        for name in names:
            require_plain_name(name)
            if names.count(name) > 1:
                raise ChibiError(
                    f"a run has its own posterior/{name}: give that map or parameter another name"
                )
        return found

    def instrument_factor(self, values: Values, rows: Visibilities) -> Array:
        """`[..., rows]`: the factor by which the instrument multiplies the sky."""
        factor = np.ones(len(rows), complex)
        for term in self.instrument:
            factor = term(values, rows, factor)
        return factor

    def own_definitions(self) -> dict[tuple[str, str], Factory]:
        """The user's registered classes and functions that it may need."""
        names = {
            each.name if isinstance(each, Call) else type(each).__name__ for each in self.walk()
        }
        return {key: each for key, each in REGISTERED.items() if key[1] in names}

    @cached_property
    def gains(self) -> StationGains | None:
        last = self.instrument[-1] if self.instrument else None
        return last if isinstance(last, StationGains) else None

    @cached_property
    def closures(self) -> Closures | None:
        return self.find(Closures)

    @cached_property
    def noise(self) -> FittedNoise | None:
        return self.find(FittedNoise)

    @property
    def is_calibrated(self) -> bool:
        """Whether the stations' gains are taken to be one, so that the data place the source."""
        return not (self.gains or self.closures)

    @cached_property
    def has_image(self) -> bool:
        return self.find(Raster) is not None

    @cached_property
    def raster(self) -> Raster:
        if (raster := self.find(Raster)) is None:
            raise ChibiError("this model has no Raster, and so no image")
        return raster

    @property
    def has_fields(self) -> bool:
        """Whether its pixels are free, and not those of a template alone."""
        return self.has_image and self.raster.field_prior is not None

    @cached_property
    def wanders(self) -> bool:
        """Whether the source's position differs from draw to draw."""
        return self.has_fields and not self.is_calibrated and not self.find(Pin)

    @property
    def rolls(self) -> bool:
        """Whether the sampler may move it by whole pixels, which would tear a smooth field."""
        return self.wanders and not (self.find(Matern) or self.find(Tether))

    @property
    def grid(self) -> Grid:
        return self.raster.grid

    @property
    def map_numbers(self) -> int:
        """How many numbers a draw's maps hold."""
        return self.grid.size * (1 + len(self.maps)) if self.has_image else 0

    @property
    def maps(self) -> Sequence[SpectralMap]:
        """The spectral maps."""
        return self.raster.spectrum.maps if self.has_image else ()
