"""What a finished fit says of the noise, the source's centre and the pixels that it needs."""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from chibi_fn.images.grid import FWHM_PER_SIGMA
from chibi_fn.inference.trial.calibration import Track
from chibi_fn.inference.trial.components import Components
from chibi_fn.inference.trial.fit import TrialFit, blunted, confined, refine
from chibi_fn.model.likelihood.pin import window

_OFFSETS = (0.0, -0.2, 0.2, -0.4, 0.4)
_RIVAL = 0.6
_DEVIATIONS = 2.0


def significant_scale(fit: TrialFit) -> float:
    """Its factor on σ, or 1 where chance or a rough sky could explain that."""
    chance = 3 / np.sqrt(2 * fit.freedom)
    return fit.scale if abs(np.log(fit.scale)) > max(chance, 0.2) else 1.0


class Centre(NamedTuple):
    x: float
    y: float
    is_core: bool
    """Whether it is a peak with no rival. If not, it is the centroid."""
    radius: float
    """That holds half of the flux, with less say for faint haze, which few baselines see."""


def peak_of(sky: Components, beam: float) -> tuple[float, float, float]:
    """Its x, y and brightness."""
    peak = sky.take(np.argmax(sky.brightness(sky.x, sky.y, beam), keepdims=True))
    offsets = beam * np.linspace(-0.5, 0.5, 41)
    nearby = sky.brightness(peak.x + offsets, peak.y + offsets[:, None], beam)
    row, column = np.unravel_index(nearby.argmax(), nearby.shape)
    return float(peak.x[0] + offsets[column]), float(peak.y[0] + offsets[row]), float(nearby.max())


def is_compact(sky: Components, x: float, y: float, beam: float) -> bool:
    """Whether the brightness falls well off from there, in every direction."""
    around = np.append(0, 1.5 * beam * np.exp(1j * np.linspace(0, 2 * np.pi, 24)))
    middle, *others = sky.brightness(x + around.real, y + around.imag, beam)
    return bool(max(others) < _RIVAL * middle)


def centre_of(sky: Components, beam: float, may_be_core: bool = True) -> Centre:
    brightness, (x, y, peak) = sky.brightness(sky.x, sky.y, beam), peak_of(sky, beam)
    is_far = np.hypot(sky.x - x, sky.y - y) > 1.5 * beam
    rival = brightness[is_far].max(initial=0)
    weight = sky.flux * brightness**0.5
    centroid = np.average([sky.x, sky.y], weights=weight, axis=1)
    stands_out = peak > 0.4 * sky.flux.sum() or _half_radius(sky, *centroid) > 2 * beam
    is_core = bool(may_be_core and stands_out and rival < _RIVAL * peak)
    x, y = (x, y) if is_core else centroid
    return Centre(
        float(x), float(y), is_core, _half_radius(sky._replace(flux=sky.flux * brightness), x, y)
    )


def _half_radius(sky: Components, x: float, y: float) -> float:
    distance = np.hypot(np.hypot(sky.x - x, sky.y - y), sky.fwhm / 2)
    return float(np.quantile(distance, 0.5, weights=sky.flux, method="inverted_cdf"))


def moved_to_origin(fit: TrialFit, x: float, y: float) -> TrialFit:
    """The same fit, with the data and the sky both moved so that (`x`, `y`) becomes the origin."""
    band = fit.track.band
    turned = band.visibility * np.exp(-2j * np.pi * (band.u * x + band.v * y))
    track = Track(replace(band, visibility=turned), fit.track.segment)
    return replace(fit, track=track, sky=fit.sky.moved(-x, -y), box=fit.box.moved(-x, -y))


def fits_on_pixels(fit: TrialFit, pixel: float) -> bool:
    """Whether point pixels so far apart, with one on the origin, fit as well."""
    return _is_as_good(_on_pixels(fit, pixel), fit)


def fits_between_pixels(fit: TrialFit, pixel: float) -> bool:
    """Whether they do wherever the source falls among them.

    A point that is midway between two pixels is shared by them, which gives it a deviation of half
    a pixel. So the data must allow every part of the source to be that wide.
    """
    return _is_as_good(blunted(_freed(fit), FWHM_PER_SIGMA * pixel / 2), fit)


def _is_as_good(coarse: TrialFit, fit: TrialFit) -> bool:
    """Whether what it adds to χ² is lost in the scatter that noise alone gives χ²."""
    limit = fit.chi2 + _DEVIATIONS * np.sqrt(2 * fit.freedom)
    if coarse.chi2 > limit:
        coarse = refine(coarse, 4, adapt=False)
    return bool(coarse.chi2 <= limit and coarse.allows(coarse.sky).all())


def _freed(fit: TrialFit) -> TrialFit:
    box = fit.box.padded(fit.track.beam)
    return fit.but(box=box, damping=1e-3, least_gain=TrialFit.least_gain / 2)


def _on_pixels(fit: TrialFit, pixel: float) -> TrialFit:
    free = _freed(fit)
    return confined(free, free.box, pixel)


def best_pixel_centre(fit: TrialFit, x: float, y: float, pixel: float) -> tuple[float, float]:
    """The place within half a pixel of (`x`, `y`) at which a pixel serves the fit best."""
    places = [(x + east * pixel, y + north * pixel) for east, north in product(_OFFSETS, repeat=2)]
    return min(places, key=lambda each: _on_pixels(moved_to_origin(fit, *each), pixel).chi2)


def pin_of(sky: Components, x: float, y: float, beam: float) -> tuple[float, float]:
    """The place near (`x`, `y`) that is the centroid of its own window."""
    for _ in range(30):
        weights = sky.flux * window(sky.x - x, sky.y - y, beam) + 1e-300
        x, y = np.average([sky.x, sky.y], weights=weights, axis=1).tolist()
    return x, y
