"""A posterior, with what the sampler needs to know of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from chibi_fn.backend import Array, Backend, HostArray, namespace
from chibi_fn.backend.arrays import NUMPY
from chibi_fn.data.noise import add_noise
from chibi_fn.data.observation import Observation
from chibi_fn.model.instrument_choice import build_instrument
from chibi_fn.model.posterior import Posterior, beam_in_pixels, build_posterior
from chibi_fn.model.spec import ModelSpec


@dataclass(frozen=True)
class Problem:
    bands: Sequence[Observation]
    segments: Sequence[HostArray]
    spec: ModelSpec
    backend: Backend
    posterior: Posterior
    host_posterior: Posterior
    """Its twin on NumPy, for light work that is done too seldom to be worth compiling."""

    @classmethod
    def of(
        cls,
        bands: Sequence[Observation],
        segments: Sequence[HostArray],
        spec: ModelSpec,
        backend: Backend,
    ) -> "Problem":
        posterior = host = build_posterior(bands, segments, spec, backend)
        if backend.xp is not NUMPY:
            host = build_posterior(bands, segments, spec, Backend(precision=backend.precision))
        return cls(bands, segments, spec, backend, posterior, host)

    @property
    def on_host(self) -> "Problem":
        backend = Backend(precision=self.backend.precision)
        return replace(self, backend=backend, posterior=self.host_posterior)

    def loosened(self, fraction: float) -> "Problem":
        """With that fraction of each amplitude added to its noise. The twin stays as it is."""
        if not fraction:
            return self
        instrument = build_instrument(
            self.bands, self.segments, self.spec, self.backend, loosened_by=fraction
        )
        bands = [add_noise(band, fraction) for band in self.bands]
        return replace(self, bands=bands, posterior=replace(self.posterior, instrument=instrument))

    @cached_property
    def beam_pixels(self) -> float:
        return beam_in_pixels(self.bands, self.spec.grid)

    @cached_property
    def sensitivity(self) -> float:
        """The noise on a point source's flux, as a fraction of the total."""
        if self.spec.closures:
            # Only ratios hold. A typical baseline sees a third of the flux.
            power = sum(np.sum(np.abs(band.visibility / band.sigma) ** 2) for band in self.bands)
            return float(power**-0.5 / 3)
        weight = sum(np.sum(band.sigma**-2.0) for band in self.bands)
        return float(weight**-0.5 / self.spec.flux)

    def no_roll(self, chains: int) -> Array:
        return self.backend.asarray(np.zeros((chains, 2), np.int64))

    def maps(self, position: Array) -> Array:
        """The fields, as `[chains, maps, y, x]`."""
        fields = self.posterior.split(position).fields
        return namespace(fields).reshape(fields, (*fields.shape[:-1], *self.posterior.shape))

    def unit_image(self, position: Array) -> Array:
        """The reference image `[chains, y, x]`, with unit sum."""
        xp = namespace(position)
        image = xp.exp(self.maps(position)[:, 0, :, :])
        return image / xp.sum(image, axis=(-2, -1), keepdims=True)
