"""What some of a run's draws say that its data, fitted or held out, should be."""

from collections.abc import Iterator

import numpy as np

from chibi_fn.analysis.draws import Draws, precisely
from chibi_fn.analysis.fit.prediction import gain_groups
from chibi_fn.backend import HostArray
from chibi_fn.data.observation import Observation
from chibi_fn.model.piece import Values

UNKNOWN_GAIN = 1.0
"""The deviation of ln A for a run of closures, which has no prior of its own."""


def thinned(run: Draws, most: int) -> Iterator[tuple[int, int, int, slice]]:
    """Chain, start and stop of the chunks that hold about `most` evenly spaced draws, and which."""
    stride = -(-run.chains * run.draws_done // most)
    for chain, start, stop in run.chunks():
        if (first := -start % stride) < stop - start:
            yield chain, start, stop, slice(first, None, stride)


def gain_priors(run: Draws, band: Observation) -> HostArray | None:
    """The deviation of each station's ln A, or None for calibrated data."""
    if run.model.gains and run.model.gains.fitted:
        widths = np.hypot(*run.medians(["gain_width", "gain_offset_width"]).values())
        known = dict(zip(run.rows.stations, widths, strict=True))
        return np.array([known.get(name, widths.max()) for name in band.stations])
    if run.model.gains:
        return run.model.gains.deviations(band.stations)
    return np.full(len(band.stations), UNKNOWN_GAIN) if run.model.closures else None


def held_out_visibilities(run: Draws, number: int, draws: int) -> Iterator[HostArray]:
    """In pieces `[draws, rows]`, for band `number`: all but the stations' gains."""
    rows = run.held_out_rows(number)
    for chunk in thinned(run, draws):
        yield run.model.predict(precisely(run.values(*chunk)), rows, gains=False)


def fitted_visibilities(run: Draws, draws: int) -> Iterator[list[HostArray]]:
    """The same for each band's fitted rows, with each draw's gains, and in units of σ."""
    random, (bands, segments) = np.random.default_rng(0), run.observed
    groups = [
        list(gain_groups(band, segment, gain_priors(run, band))) if run.model.closures else []
        for band, segment in zip(bands, segments, strict=True)
    ]
    apart = [run.fitted_rows(number) for number in range(len(bands))]
    for chunk in thinned(run, draws):
        values = precisely(run.values(*chunk))
        # Band by band, so that only one band's images are held at a time.
        seen = np.hstack([run.model.predict(values, each, gains=False) for each in apart])
        seen = run.model.gains(values, run.rows, seen) if run.model.gains else seen
        parts = run.by_band(seen / run.rows.sigma)
        for part, own in zip(parts, groups, strict=True):
            for rows, gains in own:
                part[:, rows] = gains.drawn(part[:, rows], random)
        yield parts


def last_draw(run: Draws) -> Values:
    """Of the first chain. The mean image would fit better than any sky can."""
    return precisely(run.values(0, run.draws_done - 1))


def last_residuals(run: Draws) -> HostArray:
    rows = run.rows
    return np.asarray((rows.visibility - run.model.predict(last_draw(run), rows)[0]) / rows.sigma)
