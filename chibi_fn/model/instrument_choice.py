"""The likelihood that a model asks for."""

from collections.abc import Sequence

import numpy as np

from chibi_fn.backend import Backend, HostArray
from chibi_fn.data.noise import add_noise
from chibi_fn.data.observation import Observation
from chibi_fn.model.closure_layout import closure_set
from chibi_fn.model.closures import Closures
from chibi_fn.model.gain_layout import GainSites, amplitude_whitener, gain_sites
from chibi_fn.model.instrument import Calibrated, Instrument, StationGains
from chibi_fn.model.phase_links import phase_links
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
    strength = np.abs(observed) / np.concatenate([band.sigma for band in bands])
    if spec.closures:
        return Closures.of(observed, sigma, strength, closure_set(bands, segments), backend)
    sites, links = gain_sites(bands, segments), None
    whitener = amplitude_whitener(sites, amplitude_priors(sites, spec), spec.gain_timescale)
    if spec.phase_transfer:
        links = phase_links(bands, sites, spec.delay_step, spec.phase_drift)
        # The added noise would scatter a step, which has four phases, by about this much.
        links = links.widened(2 * loosened_by * links.ratio)
    return StationGains.of(observed, sigma, strength, sites, whitener, links, backend)


def amplitude_priors(sites: GainSites, spec: ModelSpec) -> HostArray:
    """The deviation of each site's ln A."""
    return np.array([spec.station_gain_priors.get(name, spec.gain_prior) for name in sites.station])
