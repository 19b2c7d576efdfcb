"""How far the emission reaches: until the residuals show no more, and on to where it has faded."""

import math

import numpy as np
from scipy.special import ndtri

from chibi_fn.backend import HostArray
from chibi_fn.images.grid import FWHM_PER_SIGMA
from chibi_fn.inference.trial.components import Box, Components
from chibi_fn.inference.trial.field import everywhere
from chibi_fn.inference.trial.fit import TrialFit, solved
from chibi_fn.inference.trial.fluxes import Normal
from chibi_fn.inference.trial.reading import centre_of
from chibi_fn.inference.trial.search import peaks
from chibi_fn.model.transform.dirty import taper

FALSE_ALARM = 0.01
_REACH = 96
"""How far from the source a component is sought, in its own widths."""
_CLEAR = 1.2
"""The factor by which a peak must outdo the deepest hollow. Errors make both alike."""
_MOST_ADDED = 12
_OPENING = 0.5
"""How far a jet may have widened or turned, over its distance from the core."""
_MOST_BEAMS = 4
_FADED = 2.0
"""Times the noise."""
_LONGEST_BEAM = 10
"""In its own widths."""


def seen_extent(fit: TrialFit) -> Box:
    """Of its source, and of the outskirts that its residuals show."""
    # Specks that noise could have put somewhere in the trial's box mark no edge.
    chance = _chance(fit, 4 * math.exp(fit.log_places))
    fit = solved(fit.but(damping=1e-3, least_gain=float(chance) ** 2), fit.sky)
    fit = fit.but(box=_faded(fit), least_gain=0.0)
    for _ in range(_MOST_ADDED):
        outlier = strongest_outside(fit)
        if not len(outlier.x):
            break
        wider = fit.but(box=fit.box.beside(outlier.extent()))
        fit = solved(wider, Components.joined(fit.sky, outlier))
        fit = fit.but(box=fit.box.beside(_faded(fit)))
    return fit.box


def strongest_outside(fit: TrialFit) -> Components:
    """The component beyond the box that the residuals call for most, if they call for any."""
    track, (residual, weight) = fit.track, fit.sky_residual
    reach = everywhere(track).moved(*fit.box.middle).beside(fit.box)
    found = Components.joined(
        *(
            peaks(track.band, sign * residual, weight, box, width, width / 2, 4, beyond=fit.box)
            for width in track.widths
            for box in (fit.box.padded(width), fit.box.padded(_REACH * width).within(reach))
            for sign in (1, -1)
        )
    )
    pool = Components.joined(fit.sky, found._replace(flux=0 * found.flux))
    # A floor that lasts along each baseline would otherwise pass for emission.
    significance = Normal.of(pool, fit.linear, lasting=fit.noise).significance(pool.flux > 0)
    score = significance / _needed(fit, pool, reach)
    best = np.argmax(score, keepdims=True)
    return pool.take(best[score[best] > max(math.sqrt(max(fit.misfit, 1)), -_CLEAR * score.min())])


def _chance(fit: TrialFit, places: HostArray | float) -> HostArray:
    """The significance that noise hardly reaches in so many places, at any of the widths."""
    return np.asarray(-ndtri(FALSE_ALARM / len(fit.track.widths) / places))


def _needed(fit: TrialFit, found: Components, reach: Box) -> HostArray:
    """The significance that each must pass, given the places in which it could have been.

    There are few for emission that goes on from the edge of the box, so less is asked of that.
    A lone peak must stand clear, as errors that last along a baseline make higher ones than noise.
    """
    width = np.hypot(found.fwhm, fit.track.beam)
    around = 2 * sum(fit.box.sides) / width + 4
    sides = np.minimum(np.add.outer(2 * _REACH * width, fit.box.sides), reach.sides)
    anywhere = 4 * sides.prod(axis=1) / width**2
    near, far = _chance(fit, np.stack([around, around + anywhere]))
    return np.asarray(np.where(fit.box.holds(found.x, found.y, -width), near, _CLEAR * far))


def _faded(fit: TrialFit) -> Box:
    """Out to where each component, blurred by the beam, sinks into the noise.

    A jet widens as it fades, so a knot far from a core has more room, up to a few beams.
    """
    sky, band = fit.sky, fit.track.band
    weight, beam = (fit.scale * band.sigma * fit.inflation) ** -2.0, _natural_beam(fit)[:, None]
    significance = sky.flux * np.sqrt(weight @ taper(band.baseline_length, sky.fwhm) ** 2)
    widths = np.sqrt(np.log((significance / _FADED).clip(min=2)) / np.log(16))
    core = centre_of(sky, fit.track.beam)
    cone = _OPENING * np.hypot(sky.x - core.x, sky.y - core.y) * core.is_core
    east, north = np.maximum(
        widths * np.hypot(sky.fwhm, beam), np.minimum(cone, _MOST_BEAMS * beam)
    )
    return Box(*Box.around(sky.x, sky.y, east)[:2], *Box.around(sky.x, sky.y, north)[2:])


def _natural_beam(fit: TrialFit) -> HostArray:
    """The full widths, east and north, of the Gaussian as curved as the dirty beam's peak."""
    band = fit.track.band
    points, weight = np.stack([band.u, band.v]), (band.sigma * fit.inflation) ** -2.0
    moments = points * weight @ points.T / weight.sum()
    # Baselines that lie along one line leave the beam no width that a field should follow.
    moments += np.eye(2) * moments.trace() / _LONGEST_BEAM**2
    return np.asarray(FWHM_PER_SIGMA / (2 * np.pi) * np.sqrt(np.linalg.inv(moments).diagonal()))
