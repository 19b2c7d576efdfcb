"""A run's gains, its self-calibrated data, and how well a draw fits them."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from chibi_fn.analysis.draws import Draws, precisely
from chibi_fn.analysis.fit.calibration import (
    Gains,
    PhaseFrame,
    best_gain_factors,
    divided,
    free_share,
)
from chibi_fn.analysis.fit.replicas import last_draw
from chibi_fn.analysis.maps.averages import Averages
from chibi_fn.analysis.maps.moments import Moments
from chibi_fn.backend import HostArray
from chibi_fn.data.observation import Observation
from chibi_fn.errors import ChibiError
from chibi_fn.model.instrument.gain_layout import gain_sites

_LEAST_SHARE = 0.02


@lru_cache(maxsize=1)
def gains_of(results: Averages) -> Gains:
    if results.run.model.closures:
        raise ChibiError(
            f"{results.run.address} was imaged from closures, so it has no gains: "
            "self_calibrated gives the data that go with its image"
        )
    if not results.run.model.gains:
        raise ChibiError(f"{results.run.address} was imaged without gains")
    sites = gain_sites(results.run.rows)
    frame, found = PhaseFrame.of(results.run.rows), Moments()
    for chain, start, stop in results.run.chunks():
        values = results.run.values(chain, start, stop)
        amplitude, phase = values["gain_amplitude"], values["gain_phase"]
        phase = frame.centred(phase, results.centres[chain, start:stop])
        found = found.including(np.stack([amplitude, np.cos(phase), np.sin(phase)], axis=1))
    amplitude, cosine, sine = found.mean
    scatter = np.sqrt(2 * np.abs(np.log(np.hypot(cosine, sine).clip(1e-300, 1))))
    is_reference = frame.reference == np.arange(len(amplitude))
    phase = np.arctan2(sine, cosine)
    return Gains(sites, amplitude, found.deviation[0], phase, scatter, is_reference)


def mean_scalars(run: Draws) -> dict[str, HostArray]:
    return {name: np.atleast_1d(each.mean(axis=(0, 1))) for name, each in run.scalars().items()}


def calibrated_bands(results: Averages) -> list[Observation]:
    run = results.run
    if run.model.closures:
        return [
            divided(band, best_gain_factors(band, segment, _mean_visibilities(results, number)))
            for number, (band, segment) in enumerate(zip(*run.observed, strict=True))
        ]
    values = mean_scalars(run)
    if run.model.gains:
        gains = gains_of(results)
        values |= {"gain_amplitude": gains.amplitude, "gain_phase": gains.phase}
    factors = run.model.instrument_factor(values, run.rows)
    return [divided(band, factors[run.rows.band == n]) for n, band in enumerate(run.observed[0])]


def _mean_visibilities(results: Averages, number: int) -> HostArray:
    run, band = results.run, results.run.observed[0][number]
    rows, total = run.rows_of(number, band), np.zeros(len(band), complex)
    for chain, start, stop in run.chunks():
        centring = np.exp(-2j * np.pi * results.centres[chain, start:stop] @ [band.u, band.v])
        total += np.sum(
            run.model.sky(precisely(run.values(chain, start, stop)), rows) * centring, 0
        )
    return total / (run.chains * run.draws_done)


class DrawFit(NamedTuple):
    data: Observation
    """Divided by the draw's own gains, or with closures self-calibrated to it."""
    model: HostArray
    residuals: HostArray
    """(data − model)/σ. With closures σ is what self-calibration leaves, or NaN if none."""


def draw_fit(run: Draws, number: int) -> DrawFit:
    """Of one band, for `last_draw`."""
    values, band, segment = last_draw(run), run.observed[0][number], run.observed[1][number]
    model = run.model.sky(values, run.rows_of(number, band))[0]
    if run.model.closures:
        data = divided(band, best_gain_factors(band, segment, model))
        share = free_share(data, segment)
        sigma = data.sigma * np.sqrt(np.where(share > _LEAST_SHARE, share, np.nan))
        return DrawFit(data, model, (data.visibility - model) * (1 / sigma))
    data = divided(
        band, run.model.instrument_factor(values, run.rows).ravel()[run.rows.band == number]
    )
    return DrawFit(data, model, (data.visibility - model) / data.sigma)
