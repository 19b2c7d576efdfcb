"""What some of a run's draws say that its data, fitted or held out, should be."""

from collections.abc import Iterator

import numpy as np

from chibi_fn.analysis.prediction import gain_groups
from chibi_fn.backend import HostArray
from chibi_fn.data.observation import Observation
from chibi_fn.io.run import Run
from chibi_fn.model.gain_layout import gain_sites

UNKNOWN_GAIN = 1.0
"""The deviation of ln A for a run of closures, which has no prior of its own."""


def thinned(run: Run, most: int) -> Iterator[tuple[int, int, int, slice]]:
    """Chain, start and stop of the chunks that hold about `most` evenly spaced draws, and which."""
    stride = -(-run.chains * run.draws_done // most)
    for chain, start, stop in run.chunks():
        if (first := -start % stride) < stop - start:
            yield chain, start, stop, slice(first, None, stride)


def gain_priors(run: Run, band: Observation) -> HostArray | None:
    """The deviation of each station's ln A, or None for calibrated data."""
    model = run.description.model
    if not model.gains:
        return None
    if model.closures:
        return np.full(len(band.stations), UNKNOWN_GAIN)
    return np.array([model.station_gain_priors.get(n, model.gain_prior) for n in band.stations])


def sky_visibilities(run: Run, number: int, band: Observation, draws: int) -> Iterator[HostArray]:
    """In pieces `[draws, rows]`, at the rows of `band`: times band `number`'s flux scale."""
    for *chunk, picked in thinned(run, draws):
        sky = run.sky(*chunk).visibilities(run.frequencies[number], band.u, band.v)
        yield (sky * run.read("posterior/flux_scale", *chunk)[:, number, None])[picked]


def fitted_visibilities(run: Run, number: int, draws: int) -> Iterator[HostArray]:
    """The same for the fitted rows, with each draw's gains, and in units of σ."""
    random = np.random.default_rng(number)
    band, segment = run.observed[0][number], run.observed[1][number]
    priors, has_gains = gain_priors(run, band), run.description.model.fits_gains
    ends = _sites_of_rows(run, number) if has_gains else None
    groups = [] if has_gains or priors is None else list(gain_groups(band, segment, priors))
    skies = sky_visibilities(run, number, band, draws)
    for (*chunk, picked), sky in zip(thinned(run, draws), skies, strict=True):
        model = sky / band.sigma
        if ends is not None:
            amplitude, phase = (
                run.read(f"posterior/gain_{name}", *chunk)[picked]
                for name in ("amplitude", "phase")
            )
            first, second = (amplitude * np.exp(1j * phase))[:, ends].swapaxes(0, 1)
            model *= first * second.conj()
        for rows, gains in groups:
            model[:, rows] = gains.drawn(model[:, rows], random)
        yield model


def _sites_of_rows(run: Run, number: int) -> HostArray:
    sites = gain_sites(*run.observed)
    return np.asarray(sites.of_row[:, sites.band[sites.of_row[0]] == number])
