"""Whether the source varies within the track.

What a varying source leaves in a scan's residuals is an image: baselines that are near each other
in the (u, v) plane leave the same. Errors of the instrument that do not close are each baseline's
own. So the residuals' covariance is split into those two parts, by Rao's quadratic estimator, once
all that gains, a static sky of either sign, or a constant error on each baseline could give has
been taken out.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.linalg import cho_factor, cho_solve

from chibi_fn.backend import HostArray
from chibi_fn.data.segments import segment_index
from chibi_fn.inference.trial.calibration import Track, stacked
from chibi_fn.inference.trial.components import Components
from chibi_fn.inference.trial.fit import TrialFit

SIGNIFICANT = 5.0
"""Standard errors."""
_MOST_ROWS, _MOST_COMPONENTS = 700, 40
_FEWEST_SCANS = 3
_SPREAD = 0.4
"""How far from each component, in its widths through the beam, the variation is sought."""
_LEAST_LEVEL = 0.25
"""Of the variance that σ implies. Less is left only by data without noise."""
_FREE = 1e-4
"""The precision, in units of the data's own, that leaves a static term as good as free."""


class Variability(NamedTuple):
    rms: float
    """In Jy, of each of the real and imaginary parts on a typical baseline. It is rough, and
    leaves out what is slow enough for a static sky to mimic."""
    reason: str


def variability_of(fits: Sequence[TrialFit]) -> Variability | None:
    """If one band shows it, or all of them together."""
    found = [each for each in map(_flicker, fits) if each is not None]
    if not found:
        return None
    variances, scores = np.transpose(found)
    score = max(scores.max(), scores.sum() / math.sqrt(len(scores)))
    if score < SIGNIFICANT:
        return None
    return Variability(
        math.sqrt(np.average(variances, weights=scores.clip(min=0))),
        "from scan to scan, the baselines depart together from any static source, as an image "
        f"does and the instrument's errors do not ({score:.0f}σ)",
    )


def _flicker(whole: TrialFit) -> tuple[float, float] | None:
    """The variance in Jy² on a typical baseline, and that over its error for a static source."""
    fit = _thinned(whole)
    band, linear = fit.track.band, fit.linear
    scan = np.tile(segment_index(band), 2)
    if not band.has_stations or scan.max() + 1 < _FEWEST_SCANS:
        return None
    modes = _modes(fit)
    # Each baseline has errors of its own size, in amplitude and in phase.
    members = (linear.lasting != 0).toarray().astype(float)
    precision = _precision(fit, np.hstack([modes, linear.lasting.toarray()]))

    covariance = scipy.sparse.csr_array(modes @ modes.T * (scan == scan[:, None]))
    spread, whitened = precision @ covariance, precision @ linear.residual
    overlap = members.T @ np.vecdot(spread, precision)
    mimicked = _solved(members.T @ precision**2 @ members, overlap, 1e-9)
    information = float(np.sum(spread * spread.T) - overlap @ mimicked)
    excess = float(whitened @ covariance @ whitened - whitened**2 @ members @ mimicked)
    level = float(linear.residual @ whitened / np.trace(precision))
    if not information > 0:
        return None
    return excess / information, excess / math.sqrt(2 * information) / max(level, _LEAST_LEVEL)


def _modes(fit: TrialFit) -> HostArray:
    """`[2 × rows, k]`: the residuals that patches in and around the source give as they flicker.

    Each varies in proportion to its flux, and all together by 1 Jy on a typical baseline.
    """
    band, sky = fit.track.band, fit.sky.take(np.argsort(-fit.sky.flux)[:_MOST_COMPONENTS])
    step = _SPREAD * np.hypot(sky.fwhm, fit.track.beam)
    patches = Components.joined(
        *(
            Components(sky.x + east * step, sky.y + north * step, sky.fwhm / 2, sky.flux)
            for east, north in product((-1, 0, 1), repeat=2)
        )
    )
    waves = patches.waves(band.u, band.v) * np.sqrt(patches.flux)
    typical = np.median(np.sum(np.abs(waves) ** 2, axis=1)) / 2
    return stacked(waves * fit.linear.to_frame[:, None] / np.sqrt(typical))


def _precision(fit: TrialFit, static: HostArray) -> HostArray:
    """Of the residuals, with the gains and the columns of `static` free."""
    absorbed = fit.linear.absorbed(np.eye(len(static)))
    precision = np.eye(len(static)) - absorbed.T @ absorbed
    static = static / np.linalg.norm(static, axis=0).clip(min=1e-30)
    seen = precision @ static
    return np.asarray(precision - seen @ _solved(static.T @ seen, seen.T, _FREE))


def _solved(matrix: HostArray, right: HostArray, ridge: float) -> HostArray:
    return np.asarray(cho_solve(cho_factor(matrix + ridge * np.eye(len(matrix))), right))


def _thinned(fit: TrialFit) -> TrialFit:
    """With few enough scans, and gains so free that no change of theirs can pass for the source's.

    A baseline keeps one row a scan, since its channels would share an error of the instrument.
    """
    whole, scan = fit.track.band, segment_index(fit.track.band)
    rows = np.unique([scan, whole.baseline_index], axis=1, return_index=True)[1]
    rows = rows[scan[rows] % math.ceil(len(rows) / _MOST_ROWS) == 0]
    band = whole.take(rows)
    stations = [whole.stations.index(name) for name in band.stations] or [0]
    segments, segment = np.unique(fit.track.segment[rows], return_inverse=True)
    return replace(
        fit,
        track=Track(band, segment),
        gains=fit.gains[:, segments][..., stations],
        prior=1.0 * (fit.prior[stations] > 0),
        inflation=fit.inflation[rows],
    ).calibrated(2)
