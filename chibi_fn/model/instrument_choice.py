"""The likelihood that a model asks for."""

from collections.abc import Sequence

import numpy as np

from chibi_fn.backend import Backend, HostArray
from chibi_fn.data.noise import add_noise
from chibi_fn.data.observation import Observation
from chibi_fn.model.gain_layout import gain_sites
from chibi_fn.model.instrument import Calibrated, Instrument, StationGains
from chibi_fn.model.spec import ModelSpec


def build_instrument(
    bands: Sequence[Observation],
    segments: Sequence[HostArray],
    spec: ModelSpec,
    backend: Backend,
    *,
    loosened_by: float = 0.0,
) -> Instrument:
    """`loosened_by` adds that fraction of each amplitude to its noise, for an optimiser."""
    observed = np.concatenate([band.visibility for band in bands])
    sigma = np.concatenate([add_noise(band, loosened_by).sigma for band in bands])
    if not spec.gains:
        return Calibrated(backend.asarray(observed), backend.asarray(1 / sigma))
    sites = gain_sites(bands, segments)
    prior = np.array(
        [spec.station_gain_priors.get(name, spec.gain_prior) for name in sites.station]
    )
    strength = np.abs(observed) / np.concatenate([band.sigma for band in bands])
    return StationGains.of(observed, sigma, strength, sites, prior, backend)
