"""A run's gains, its self-calibrated data, and how well a draw fits them."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from chibi_fn.analysis.calibration import (
    Gains,
    PhaseFrame,
    calibrated,
    divided,
    fitted_gains,
    free_share,
)
from chibi_fn.analysis.moments import Moments
from chibi_fn.backend import HostArray
from chibi_fn.data.observation import Observation
from chibi_fn.errors import ChibiError
from chibi_fn.io.run import Run
from chibi_fn.model.gain_layout import GainSites, gain_sites
from chibi_fn.workflows.results import Results, Source, open_results

_LEAST_SHARE = 0.02


def posterior_gains(run: Source) -> Gains:
    """The gains that go with the centred images, for V_observed = g₁ conj(g₂) V_sky."""
    return _gains_of(open_results(run))


@lru_cache(maxsize=1)
def _gains_of(results: Results) -> Gains:
    if results.run.description.model.closures:
        raise ChibiError(
            f"{results.run.place.address} was imaged from closures, so it has no gains: "
            "self_calibrated gives the data that go with its image"
        )
    if not results.run.description.model.gains:
        raise ChibiError(f"{results.run.place.address} was imaged without gains")
    sites = gain_sites(*results.run.observed)
    frame, found = PhaseFrame.of(results.run.observed[0], sites), Moments()
    for chain, start, stop in results.run.chunks():
        amplitude, phase = _gains(results.run, chain, start, stop)
        phase = frame.centred(phase, results.centres[chain, start:stop])
        found = found.including(np.stack([amplitude, np.cos(phase), np.sin(phase)], axis=1))
    amplitude, cosine, sine = found.mean
    scatter = np.sqrt(2 * np.abs(np.log(np.hypot(cosine, sine).clip(1e-300, 1))))
    is_reference = frame.reference == np.arange(len(amplitude))
    phase = np.arctan2(sine, cosine)
    return Gains(sites, amplitude, found.deviation[0], phase, scatter, is_reference)


def _gains(run: Run, chain: int, start: int, stop: int) -> list[HostArray]:
    return [run.read(f"posterior/gain_{n}", chain, start, stop) for n in ("amplitude", "phase")]


def flux_scales(run: Run) -> HostArray:
    """Each band's mean factor between the sky and the data, beyond the stations' gains."""
    return np.asarray(run.read_all("posterior/flux_scale").mean(axis=(0, 1)))


def self_calibrated(run: Source) -> list[Observation]:
    """The bands as they were fitted, divided by the mean gains and flux scales.

    A run from closures has no gains, so each band is self-calibrated to its mean centred image.
    """
    results = open_results(run)
    bands, model = results.run.observed[0], results.run.description.model
    if model.closures:
        return [
            _calibrated_to(results.run, number, _mean_visibilities(results, band))
            for number, band in enumerate(bands)
        ]
    if model.gains:
        gains = posterior_gains(results)
        bands = calibrated(bands, gains.sites, gains.amplitude * np.exp(1j * gains.phase))
    return [divided(*pair) for pair in zip(bands, flux_scales(results.run), strict=True)]


def _mean_visibilities(results: Results, band: Observation) -> HostArray:
    total = np.zeros(len(band), complex)
    for draws in results.chunks():
        centring = np.exp(-2j * np.pi * draws.centres @ [band.u, band.v])
        total += np.sum(draws.sky.visibilities(band.band_frequency, band.u, band.v) * centring, 0)
    return total / (results.run.chains * results.run.draws_done)


def _calibrated_to(run: Run, band: int, model: HostArray) -> Observation:
    data, sites = run.observed[0][band], _band_sites(run, band)
    return calibrated([data], sites, fitted_gains(data, sites, model))[0]


def _band_sites(run: Run, band: int) -> GainSites:
    bands, segments = run.observed
    return gain_sites([bands[band]], [segments[band]])


class DrawFit(NamedTuple):
    data: Observation
    """Divided by the draw's own gains, or with closures self-calibrated to it."""
    model: HostArray
    residuals: HostArray
    """(data − model)/σ. With closures σ is what self-calibration leaves, or NaN if none."""


def draw_fit(run: Run, band: int) -> DrawFit:
    """Of the first chain's last draw. The mean image would fit better than any sky can."""
    last = 0, run.draws_done - 1, run.draws_done
    bands, spec = run.observed[0], run.description.model
    model = run.sky(*last).visibilities(run.frequencies[band], bands[band].u, bands[band].v)[0]
    if spec.closures:
        data = _calibrated_to(run, band, model)
        share = free_share(data, _band_sites(run, band))
        sigma = data.sigma * np.sqrt(np.where(share > _LEAST_SHARE, share, np.nan))
        return DrawFit(data, model, (data.visibility - model) * (1 / sigma))
    if spec.gains:
        amplitude, phase = _gains(run, *last)
        bands = calibrated(bands, gain_sites(*run.observed), (amplitude * np.exp(1j * phase))[0])
    data = divided(bands[band], run.read("posterior/flux_scale", *last)[0, band])
    return DrawFit(data, model, (data.visibility - model) / data.sigma)
