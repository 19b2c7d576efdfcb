"""Trial fits of all the bands, each worked out only as far as it is asked."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.data.averaging import average
from chibi_fn.data.observation import Observation
from chibi_fn.data.segments import segment_index
from chibi_fn.images.grid import Grid
from chibi_fn.inference.trial import reading
from chibi_fn.inference.trial.calibration import Track
from chibi_fn.inference.trial.components import Box, Components
from chibi_fn.inference.trial.extent import seen_extent
from chibi_fn.inference.trial.field import blank_fit, find_source, loosened, on_all_rows, trimmed
from chibi_fn.inference.trial.fit import GAIN_PRIOR, TrialFit, gain_spread, refine
from chibi_fn.inference.trial.reading import Centre
from chibi_fn.inference.trial.variability import Variability, variability_of

MOST_BANDS, MOST_ROWS = 5, 2000
MOST_ROWS_CHECKED = 20_000
"""Of a band, in the search for what a fit to fewer has missed."""
PIXELS_PER_BEAM = (2.0, 2.5, 3.0, 3.6, 4.5, 6.0)
MOST_UNEXPLAINED = 0.3
MARGIN = 1.5
"""Beams of empty sky around the emission, where more would admit ghosts."""
_ROOM = 2.5
"""Beams around the centre, since a core settles upstream of the mean image."""
_FEWEST_SEGMENTS = 12
_SILENT_SPREAD = 2.0


@dataclass(frozen=True)
class Survey:
    bands: Sequence[Observation]
    """Not yet averaged, in order of frequency. A gain holds for a scan."""
    interval: float | None
    """Of the averages to fit."""
    has_gains: bool
    scale_limits: Sequence[tuple[float, float]]
    """Per band, of the factor on σ."""
    given_noise: float | None = None

    @cached_property
    def nearest(self) -> HostArray:
        """For each band, the number of the fit that stands for it."""
        frequency = np.log([band.band_frequency for band in self.bands])
        return np.asarray(np.abs(frequency[:, None] - frequency[self._fitted]).argmin(axis=1))

    @cached_property
    def _fitted(self) -> HostArray:
        return np.unique(np.linspace(0, len(self.bands) - 1, MOST_BANDS).round().astype(int))

    @cached_property
    def _tracks(self) -> list[Track]:
        return [self._track(band, MOST_ROWS) for band in self._averages]

    @cached_property
    def _averages(self) -> list[Observation]:
        return [average(self.bands[each], self.interval) for each in self._fitted]

    @cached_property
    def _first(self) -> int:
        """The lowest well-covered band, which sees the most of the source."""
        rows = np.array([len(track.band) for track in self._tracks])
        return int(np.argmax(rows >= 0.8 * rows.max()))

    @cached_property
    def tight(self) -> list[TrialFit]:
        """Sparing and closely confined, for the truest shape. Each starts from its neighbour."""
        fits: dict[int, TrialFit] = {}
        for number in sorted(range(len(self._tracks)), key=lambda each: abs(each - self._first)):
            blank = self._blank(number, self._tracks[number])
            fits[number] = find_source(blank, fits.get(number - 1, fits.get(number + 1)))
        return [fits[number] for number in sorted(fits)]

    def _blank(self, number: int, track: Track) -> TrialFit:
        prior = np.full(track.shape[2], GAIN_PRIOR * self.has_gains)
        return blank_fit(track, prior, self.scale_limits[self._fitted[number]])

    def _track(self, band: Observation, most: int) -> Track:
        """Of some of the scans, and of some rows of those, if there are too many."""
        segment = segment_index(band) if self.has_gains else np.zeros(len(band), int)
        every = max(min(math.ceil(len(band) / most), segment.max() // _FEWEST_SEGMENTS), 1)
        rows = np.flatnonzero(segment % every == 0)
        if len(rows) > most:
            # The shortest baselines are few, and say the most about the source's extent.
            shortest = rows[np.argsort(band.baseline_length[rows], kind="stable")[: most // 3]]
            rows = np.union1d(shortest, rows[:: math.ceil(1.5 * len(rows) / most)])
        return Track(band.take(rows), np.unique(segment[rows], return_inverse=True)[1])

    @cached_property
    def loose(self) -> list[TrialFit]:
        """About as free as a run will be, for the truest residuals."""
        return [loosened(fit) for fit in self.tight]

    @cached_property
    def scales(self) -> list[float]:
        """Per fit, the factor on σ."""
        return [reading.significant_scale(fit) for fit in self.loose]

    @cached_property
    def noise(self) -> list[float]:
        """Per fit, its estimate of the floor: the fraction of each amplitude that adds to σ."""
        if self.given_noise is not None:
            return [self.given_noise] * len(self._fitted)
        return [fit.noise for fit in self.loose]

    @cached_property
    def final(self) -> list[TrialFit]:
        """At the run's noise, or at more where they could not reach that."""
        return [
            refine(fit.but(scale=scale, noise=max(noise, fit.noise)), 2, adapt=False)
            for fit, scale, noise in zip(self.loose, self.scales, self.noise, strict=True)
        ]

    @cached_property
    def centre(self) -> Centre:
        """A core needs the sharpest view to stand out, and a centroid the best coverage."""
        highest, lowest = self.tight[-1], self.tight[self._first]
        centre = reading.centre_of(highest.sky, highest.track.beam)
        return centre if centre.is_core else reading.centre_of(lowest.sky, lowest.track.beam, False)

    @cached_property
    def origin(self) -> tuple[float, float]:
        """The place in the fits that is to be the phase centre. Only gains allow a move."""
        return (self.centre.x, self.centre.y) if self.has_gains else (0.0, 0.0)

    @property
    def source(self) -> tuple[float, float]:
        """Where the centre then lies."""
        return self.centre.x - self.origin[0], self.centre.y - self.origin[1]

    @cached_property
    def box(self) -> Box:
        """The field that holds all that any band can see, about `origin`."""
        boxes = map(self._extent, range(len(self._fitted)))
        beam = self._tracks[0].beam
        # Without a core, the source may slide, and its outskirts are too faint for the trial.
        room = max(_ROOM * beam, 0 if self.centre.is_core else 2 * self.centre.radius + beam)
        around = Box(*np.repeat(self.centre[:2], 2).tolist()).padded(room)
        return reduce(Box.beside, boxes, around).moved(-self.origin[0], -self.origin[1])

    def _extent(self, number: int) -> Box:
        fit, band = self.tight[number], self._averages[number]
        if fit.has_few_closures:
            return trimmed(self.final[number]).box.within(fit.box).padded(MARGIN * fit.track.beam)
        if len(band) > len(fit.track.band):
            fit = on_all_rows(self._blank(number, self._track(band, MOST_ROWS_CHECKED)), fit)
        return seen_extent(fit)

    @property
    def beam(self) -> float:
        return min(band.beam for band in self.bands)

    def pixel(self, largest: float) -> float:
        """The largest on which every band fits, or else the finest, whose errors count as noise.

        Only the highest band's core is put on a pixel. Were the others' to need one too, they
        would be drawn to the nearest, and the spectral maps would show a false shift.
        """
        beam, (*lower, highest) = self.beam, self.final
        sizes = [largest, *(beam / each for each in PIXELS_PER_BEAM if beam / each < largest)]
        sizes = [each for each in sizes if each <= beam / PIXELS_PER_BEAM[0]]
        centre = reading.centre_of(highest.sky, highest.track.beam)
        centred = reading.moved_to_origin(highest, *(centre if self.has_gains else self.centre)[:2])
        tests = [partial(reading.fits_on_pixels, centred)]
        tests += [partial(reading.fits_between_pixels, fit) for fit in reversed(lower)]
        for fits in tests:
            while len(sizes) > 1 and not fits(sizes[0]):
                del sizes[0]
        return sizes[0]

    @cached_property
    def _peak(self) -> tuple[float, float]:
        """Of the highest band."""
        return reading.peak_of(self.final[-1].sky, self.final[-1].track.beam)[:2]

    @property
    def is_reliable(self) -> bool:
        """Whether there is a source, and closures enough that its parts are no ghosts."""
        return self.found_source and not self.tight[self._first].has_few_closures

    @property
    def has_compact_peak(self) -> bool:
        return reading.is_compact(self.final[-1].sky, *self._peak, self.final[-1].track.beam)

    def pin(self, grid: Grid) -> tuple[float, float]:
        """Where on `grid` to hold that peak: within a pixel of its place, as pixels fit it best."""
        fit, peak = self.final[-1], self._peak
        pin = reading.pin_of(fit.sky, *peak, fit.track.beam)
        on_pixel = reading.best_pixel_centre(fit, *peak, math.sqrt(grid.dx * grid.dy))
        places = zip((grid.x, grid.y), np.subtract(peak, self.origin), strict=True)
        nearest = [axis[np.abs(axis - each).argmin()] for axis, each in places]
        east, north = (np.subtract(pin, on_pixel) + nearest).tolist()
        return east, north

    def sky(self, frequency: float) -> Components:
        """Of the nearest band, about `origin`."""
        fit = min(self.tight, key=lambda each: abs(each.track.band.band_frequency - frequency))
        return fit.sky.moved(-self.origin[0], -self.origin[1])

    def flux(self, frequency: float) -> float:
        known = np.log([(fit.track.band.band_frequency, fit.sky.flux.sum()) for fit in self.tight])
        return float(np.exp(np.interp(math.log(frequency), *known.T)))

    def bend(self, error: float) -> float:
        """How far the peak's spectrum curves down, in deviations for that `error` of each ln(flux).

        A sum of power laws can curve upwards by itself. The total flux would bend where the
        higher bands resolve emission out.
        """
        beam = max(fit.track.beam for fit in self.tight)
        frequency = np.log([fit.track.band.band_frequency for fit in self.tight])
        peaks = [fit.sky.brightness(fit.sky.x, fit.sky.y, beam).max() for fit in self.tight]
        weights = np.linalg.pinv(np.vander(frequency - frequency.mean(), 3))[0]
        errors = np.hypot(error, [fit.noise for fit in self.tight])
        return float(-weights @ np.log(peaks) / np.linalg.norm(weights * errors))

    @cached_property
    def gain_spreads(self) -> Mapping[str, float]:
        """Per station, the root mean square of ln A in its worst band."""
        spreads: dict[str, float] = {}
        for fit in self.tight if self.has_gains else ():
            # The trial sets rows without fringes aside, where a run lowers the station's gain.
            ends = np.stack([fit.track.band.station1, fit.track.band.station2]).ravel()
            silent = np.bincount(ends, np.tile(fit.track.is_silent, 2)) / np.bincount(ends).clip(1)
            own = np.hypot(gain_spread(fit), _SILENT_SPREAD * (silent > 0.5))
            for name, spread in zip(fit.track.band.stations, own, strict=True):
                spreads[name] = max(spreads.get(name, 0.0), float(spread))
        return spreads

    def doubts(self, number: int, band: Observation) -> HostArray:
        """The factor on σ of each row of that `band`, however averaged, that a fit found wild."""
        found, scan = np.ones(len(band)), segment_index(band)
        if number not in self._fitted or not band.has_stations:
            return found
        fit, names = self.loose[self.nearest[number]], np.array(band.stations)
        tried, ends = fit.track.band, names[np.stack([band.station1, band.station2])]
        for row in np.flatnonzero(~fit.is_trusted & ~fit.track.is_silent):
            pair = [tried.stations[each[row]] for each in (tried.station1, tried.station2)]
            own = scan == scan[np.abs(band.time - tried.time[row]).argmin()]
            own[own] = np.isin(ends[:, own], pair).all(axis=0)
            # The trial's factor is χ² over a limit, and this leaves a row about one σ out.
            found[own] = math.sqrt(10 * fit.inflation[row])
        return found

    @cached_property
    def unexplained(self) -> float:
        """The share of the signal's power that the worst fit leaves."""
        shares = []
        for fit in self.tight:
            band, left = fit.track.band.take(fit.is_trusted), fit.left[fit.is_trusted]
            excess = np.sum(np.abs(left) ** 2 - 2 * (fit.scale_limits[0] * band.sigma) ** 2)
            shares.append(excess / np.sum(np.abs(band.visibility) ** 2))
        return float(max(shares))

    @property
    def found_source(self) -> bool:
        return self.unexplained < MOST_UNEXPLAINED

    @cached_property
    def variability(self) -> Variability | None:
        """How much the source varies within the track, if the data show that it does."""
        return variability_of(self.loose) if self.found_source else None

    def smearing(self, interval: float | None) -> float:
        """What averages so long add to the reduced χ² of the worst band."""
        errors = []
        for number, fit, noise in zip(self._fitted, self.tight, self.noise, strict=True):
            sky, band = self.sky(fit.track.band.band_frequency), self.bands[number]
            scan = segment_index(band)
            band = band.take(scan % math.ceil(len(band) / 20_000) == 0)
            rows = average(replace(band, visibility=sky.visibility(band.u, band.v)), interval)
            error = np.abs(rows.visibility - sky.visibility(rows.u, rows.v))
            sigma = np.hypot(fit.scale * rows.sigma, noise * np.abs(rows.visibility))
            errors.append(np.mean((error / sigma) ** 2) / 2)
        return float(max(errors))
