"""Finding the source: a field that grows only for emission that the data insist on.

Sparse data are fitted as well by scattered specks as by the true source, unless they are confined.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.inference.trial.calibration import Track
from chibi_fn.inference.trial.components import Box, Components
from chibi_fn.inference.trial.fit import TrialFit, confined, refine, reweighted
from chibi_fn.inference.trial.fluxes import Normal
from chibi_fn.inference.trial.search import peaks
from chibi_fn.inference.trial.wild import LOST, first_inflation
from chibi_fn.model.transform.dirty import taper

FARTHEST = 256
"""Beams within which emission is sought."""
_ENLARGEMENTS = 10
_AREA_PRICE = 0.7
"""In χ² per row, for each factor of e."""
_NEED, _NEEDED_SHARE = (30.0, 60.0), 0.05
_FEW, _CLOSE_FIT = 5, 0.02
"""With so few components and so little added noise, no other start is tried."""
_POOR_NOISE, _POOR_SCALE = 0.05, 1.25
_NEARBY = 0.9
_WORST_NOISE = 0.1
"""No instrument is so poor: a fit that needs more lacks some of the source."""
_SPARSE = 400
"""With fewer rows there are false optima, and time to try more starts."""


def find_source(blank: TrialFit, known: TrialFit | None = None) -> TrialFit:
    """The best fit from several starts. `known` is the fit to a neighbouring band."""
    if known is not None:
        start = _phased(blank, known.sky, known.box).but(noise=max(known.noise, 0.05))
        fit, frequency = refine(start), known.track.band.band_frequency
        # Emission that only a higher band of sparse data asks for is a ghost.
        sees_more = blank.track.band.band_frequency < _NEARBY * frequency
        return _grown(fit) if sees_more or not fit.has_few_closures else fit
    best = _best_from(_compact_starts(blank))
    if _is_sparse(blank) and (best.noise > _POOR_NOISE or best.scale > _POOR_SCALE):
        return min(_grown(best), _grown(_best_from(_double_starts(blank))), key=_penalised_misfit)
    return _grown(best)


def _best_from(starts: Iterator[TrialFit]) -> TrialFit:
    fits: list[TrialFit] = []
    for fit in map(refine, starts):
        fits.append(fit)
        if len(fit.sky.x) <= _FEW and fit.noise < _CLOSE_FIT and fit.scale < _POOR_SCALE:
            break
    return min(fits, key=_penalised_misfit)


def _is_sparse(blank: TrialFit) -> bool:
    return bool(blank.prior.any()) and len(blank.track.band) < _SPARSE


def loosened(fit: TrialFit) -> TrialFit:
    """With room around its components, and fainter ones allowed."""
    box = fit.box.beside(fit.sky.extent(fit.track.beam / 2))
    return refine(
        fit.but(box=box, least_gain=max(TrialFit.least_gain, fit.log_places), damping=0.01)
    )


def _in_box(fit: TrialFit, box: Box) -> TrialFit:
    fit = fit.but(box=box)
    return fit.but(least_gain=max(TrialFit.least_gain, 2 * fit.log_places))


def blank_fit(track: Track, prior: HostArray, scale_limits: tuple[float, float]) -> TrialFit:
    """The circular Gaussian that comes closest to the amplitudes, with every gain at one."""
    inflation = first_inflation(track, TrialFit.noise)
    band, widths = track.band.take(inflation < LOST), track.beam * np.geomspace(0.1, FARTHEST, 60)
    shapes, amplitude = taper(band.baseline_length, widths).astype(float), np.abs(band.visibility)
    flux = np.minimum(amplitude @ shapes / np.sum(shapes**2, axis=0), 1.5 * amplitude.max())
    best = np.square(amplitude[:, None] - flux * shapes).sum(axis=0).argmin()
    blob = Components.single(widths[best], flux[best])
    box = Box(0, 0, 0, 0).padded(max(1.5 * track.beam, 0.8 * widths[best]))
    gains = np.zeros(track.shape)
    return TrialFit(track, blob, gains, prior, box, inflation, scale_limits=scale_limits)


def _unlikelihood(fit: TrialFit) -> float:
    """Compares fits that have reached different noise."""
    freedom = (1 - fit.linear.leverage).reshape(2, -1).sum(axis=0)
    return fit.cost + 2 * float(freedom @ np.log(fit.sigma / fit.track.band.sigma))


def _penalised_misfit(fit: TrialFit) -> float:
    """Favours a compact source, since a ghost beside it can stand in for a station's low gain."""
    area = np.log(fit.sky.mean_square_radius / fit.track.beam**2 + 0.25)
    return _unlikelihood(fit) + _AREA_PRICE * len(fit.track.band) * float(area)


def _phased(blank: TrialFit, sky: Components, box: Box) -> TrialFit:
    fit = _in_box(replace(blank, sky=sky), box)
    return fit.but(gains=fit.track.phased_to(fit.model, fit.sigma)) if fit.prior.any() else fit


def _compact_starts(blank: TrialFit) -> Iterator[TrialFit]:
    """First with the data's own phases, which may be calibrated."""
    blob = blank.sky
    peak = _brightest(blank, blob.fwhm[0])
    box = Box.around(peak.x, peak.y, blank.box.east)
    yield replace(blank, sky=peak._replace(flux=blob.flux), box=box)
    if blank.prior.any():
        yield _phased(blank, blob, blank.box)
    for turn in range(6 * _is_sparse(blank)):
        yield _phased(blank, _pair(blob, 0.4 * blob.fwhm[0], turn * np.pi / 3), blank.box)


def _double_starts(blank: TrialFit) -> Iterator[TrialFit]:
    beam = blank.track.beam
    for turn in range(4):
        pair = _pair(blank.sky, max(0.8 * blank.sky.fwhm[0], beam), turn * np.pi / 4)
        yield _phased(blank, pair, pair.extent(beam).beside(blank.box))


def _pair(blob: Components, offset: float, angle: float) -> Components:
    """Two unequal halves of `blob`, on either side of it."""
    x, y = np.outer([np.cos(angle), np.sin(angle)], [offset, -offset])
    return Components(x, y, np.tile(blob.fwhm / 2, 2), blob.flux * [0.6, 0.4])


def _brightest(blank: TrialFit, fwhm: float) -> Components:
    """Where the phases, if they are calibrated, put the source."""
    track, weight = blank.track, 1.0 * blank.is_trusted
    band, pitch = track.band, max(fwhm, track.beam) / 2
    found = peaks(band, band.visibility, weight, everywhere(track), fwhm, pitch, 1)
    return found if len(found.x) else Components.single(fwhm, 1.0)


def everywhere(track: Track) -> Box:
    return Box(0, 0, 0, 0).padded(min(6 * track.widths[-1], FARTHEST * track.beam))


def needed_gain(fit: TrialFit) -> float:
    """The χ² for which a larger grid is worth its cost."""
    return float(np.clip(_NEEDED_SHARE * fit.freedom, *_NEED))


def on_all_rows(blank: TrialFit, known: TrialFit) -> TrialFit:
    """`known`, which was fitted to some of the rows of `blank`."""
    fit = _phased(blank, known.sky, known.box).calibrated(5)
    fit = reweighted(fit.but(noise=known.noise, scale=known.scale)).calibrated(2)
    return refine(fit.but(damping=0.01), 3)


def _grown(fit: TrialFit) -> TrialFit:
    """Where gains take up much of the data, any wider field fits better, so area has a price."""
    fits = [fit]
    for _ in range(_ENLARGEMENTS):
        missed = _missed(fit)
        if not len(missed.x):
            break
        box = fit.box.beside(missed.extent(fit.track.beam))
        fits.append(fit := refine(_in_box(fit, box).but(damping=0.01)))
    if not fit.has_few_closures:
        return fit
    fits = [each for each in fits if each.noise < _WORST_NOISE] or fits
    return min(fits, key=lambda each: _unlikelihood(each) + _area_cost(each))


def _area_cost(fit: TrialFit) -> float:
    return _AREA_PRICE / 2 * len(fit.track.band) * fit.log_places


def _missed(fit: TrialFit) -> Components:
    """The components beyond the box that the data call for most."""
    track, found = fit.track, []
    # Gains may have left the source anywhere.
    reach = everywhere(track).moved(*fit.box.middle)
    for width in track.widths:
        for box in fit.box.padded(4 * width), fit.box.padded(48 * width).within(reach):
            found.append(peaks(track.band, *fit.sky_residual, box, width, width / 2, 10))
    outside = Components.joined(*found)
    outside = outside._replace(flux=0 * outside.flux).take(~fit.allows(outside))
    pool = Components.joined(fit.sky, outside)
    gain = Normal.of(pool, fit.linear, fit.noise).significance(pool.flux > 0).clip(min=0) ** 2
    need = needed_gain(fit) * max(fit.misfit, 1)
    return pool.take((gain > need) & (gain > 0.8 * gain.max()))


def trimmed(fit: TrialFit) -> TrialFit:
    """With each side of the box moved in while the fit loses less than the area costs."""
    fit = fit.but(box=fit.sky.extent(), damping=0.001)
    allowance = needed_gain(fit) / 2
    for side in range(4):
        limit, step = fit.cost + _area_cost(fit) + allowance, fit.box.sides[side // 2] / 4
        while step > max(fit.track.beam / 2, fit.box.sides[side // 2] / 20):
            edges = list(fit.box)
            edges[side] += -step if side % 2 else step
            narrow = refine(confined(fit, Box(*edges)), 2, adapt=False)
            if narrow.cost + _area_cost(narrow) < limit and narrow.allows(narrow.sky).all():
                fit = narrow
            else:
                step /= 2
    return fit
