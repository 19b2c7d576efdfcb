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
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.errors import ChibiError
from chibi_fn.model.instrument.gain_layout import gain_sites
from chibi_fn.model.piece import Values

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
    run, values = results.run, mean_scalars(results.run)
    if run.model.gains:
        gains = gains_of(results)
        values |= {"gain_amplitude": gains.amplitude, "gain_phase": gains.phase}
    bands = _without_instrument(run, {name: each[None] for name, each in values.items()})
    if not run.model.closures:
        return bands
    skies = (_mean_sky(results, run.fitted_rows(number)) for number in range(len(bands)))
    return list(map(_self_calibrated, bands, run.observed[1], skies))


def _without_instrument(run: Draws, values: Values) -> list[Observation]:
    """For the `values` of one draw."""
    factors = run.model.instrument_factor(values, run.rows).ravel()
    return list(map(divided, run.observed[0], run.by_band(factors)))


def _self_calibrated(band: Observation, segment: HostArray, model: HostArray) -> Observation:
    return divided(band, best_gain_factors(band, segment, model))


def _mean_sky(results: Averages, rows: Visibilities) -> HostArray:
    """The visibilities of the centred draws."""
    run, total = results.run, np.zeros(len(rows), complex)
    for chain, start, stop in run.chunks():
        centring = np.exp(-2j * np.pi * results.centres[chain, start:stop] @ [rows.u, rows.v])
        sky = run.model.sky(precisely(run.values(chain, start, stop)), rows)
        total += np.sum(sky * centring, 0)
    return total / (run.chains * run.draws_done)


class DrawFit(NamedTuple):
    data: Observation
    """Divided by the draw's instrument, and with closures self-calibrated to it."""
    model: HostArray
    residuals: HostArray
    """(data − model)/σ. With closures σ is what self-calibration leaves, or NaN if none."""


def draw_fit(run: Draws, number: int) -> DrawFit:
    """Of one band, for `last_draw`."""
    values, segment = last_draw(run), run.observed[1][number]
    data = _without_instrument(run, values)[number]
    model = run.model.sky(values, run.fitted_rows(number))[0]
    if not run.model.closures:
        return DrawFit(data, model, (data.visibility - model) / data.sigma)
    share = free_share(data := _self_calibrated(data, segment, model), segment)
    sigma = data.sigma * np.sqrt(np.where(share > _LEAST_SHARE, share, np.nan))
    return DrawFit(data, model, (data.visibility - model) * (1 / sigma))
