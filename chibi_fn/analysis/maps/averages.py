"""A run's draws, centred, and what is averaged over them. Everything streams, and is kept."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from chibi_fn.analysis.draws import Draws
from chibi_fn.analysis.maps import spectra
from chibi_fn.analysis.maps.centring import sharp_shift
from chibi_fn.analysis.maps.moments import Moments
from chibi_fn.analysis.maps.priors import offset_deviation, roughness
from chibi_fn.analysis.maps.restoring import Beam, averaged, restore, restored_grid
from chibi_fn.analysis.sky_draws import SkyDraws
from chibi_fn.analysis.verdict.monitoring import draw_centres
from chibi_fn.backend import HostArray
from chibi_fn.errors import ChibiError
from chibi_fn.images.grid import Grid
from chibi_fn.model.sky.spectrum import Polynomial

_PIXELS_AT_ONCE = 2**20


@dataclass(frozen=True)
class CentredDraws:
    """Some draws of one chain, each to be moved by minus its `centres[draws, 2]`."""

    sky: SkyDraws
    centres: HostArray

    def intensity(self, frequency: float | None = None) -> HostArray:
        """`[draws, y, x]` in Jy/pixel."""
        # Moving the finished image keeps its flux, which moving I₀ and α apart would not.
        return self._moved(self.sky.intensity(frequency), positive=True)

    def fields(self) -> HostArray:
        """`[draws, terms, y, x]`: the spectral maps, or the logarithms that their priors are on."""
        return self._moved(self.sky.spectral, positive=False)

    def spectral(self) -> HostArray:
        """`[draws, terms, y, x]`, each in its own unit."""
        return self._in_units(self.fields())

    def measured(
        self, measure: Callable[[HostArray], HostArray], frequencies: Sequence[float]
    ) -> HostArray:
        """`[draws, frequencies, ...]`: `measure` of the images at each frequency."""
        return np.stack([measure(self.intensity(each)) for each in frequencies], axis=1)

    def terms(self, measure: Callable[[HostArray], HostArray], bands: Sequence[float]) -> HostArray:
        """`[draws, terms, ...]`: the spectrum across `bands` of a weighted sum of pixels.

        Under a law other than the polynomial, each map's mean, weighted by the reference image.
        """
        if not isinstance(self.sky.raster.spectrum, Polynomial):
            maps = self.fields().swapaxes(0, 1)
            weight = self.intensity().astype(float) + 1e-300
            sums = np.stack([measure(weight * each) for each in maps], axis=1)
            return self._in_units(sums / np.maximum(measure(weight), 1e-300)[:, None])
        nodes = spectra.nodes(bands, len(self.sky.raster.spectrum.maps))
        fluxes = self.measured(measure, nodes.tolist())
        return spectra.terms_through(fluxes, nodes, self.sky.raster.reference_frequency)

    def _in_units(self, terms: HostArray) -> HostArray:
        is_log = np.array([each.logarithmic for each in self.sky.raster.spectrum.maps], bool)
        return np.exp(terms, out=terms.copy(), where=is_log.reshape(-1, *[1] * (terms.ndim - 2)))

    def _moved(self, maps: HostArray, *, positive: bool) -> HostArray:
        if not (maps.size and self.centres.any()):
            return maps
        return sharp_shift(maps, self.sky.raster.grid, -self.centres, positive=positive)


class ImageMoments(NamedTuple):
    linear: Moments
    log10: Moments


@dataclass(frozen=True, eq=False)
class Averages:
    """A run as it stood when it was opened. Maps are `[y, x]`, with x growing to the east.

    Restored maps are wider than the run's field: see `grid`.
    """

    run: Draws
    _images: dict[tuple[float, Beam | None], ImageMoments] = field(default_factory=dict, repr=False)
    _spectral: dict[Beam | None, Moments] = field(default_factory=dict, repr=False)
    _unweighted: dict[Beam | None, Moments] = field(default_factory=dict, repr=False)

    @cached_property
    def centres(self) -> HostArray:
        return draw_centres(self.run)

    def draws(self, chain: int, start: int, stop: int) -> CentredDraws:
        return CentredDraws(self.run.sky(chain, start, stop), self.centres[chain, start:stop])

    def grid(self, beam: Beam | None = None) -> Grid:
        """The run's; or for maps restored with a `beam`, that with a margin all round."""
        return self.run.grid if beam is None else restored_grid(self.run.grid, beam)

    def chunks(self, beam: Beam | None = None) -> Iterator[CentredDraws]:
        """Few enough at a time that the margins for a `beam` take little memory."""
        most = max(_PIXELS_AT_ONCE // self.grid(beam).size, 1)
        for chain, start, stop in self.run.chunks():
            for first in range(start, stop, most):
                yield self.draws(chain, first, min(first + most, stop))

    def spread_out(self, count: int) -> list[tuple[int, int]]:
        """The chain and number of up to `count` draws, evenly spaced over all chains."""
        total = self.run.chains * self.run.draws_done
        count = min(count, total)
        return [
            divmod((2 * n + 1) * total // (2 * count), self.run.draws_done) for n in range(count)
        ]

    def draw(
        self, chain: int, draw: int, frequency: float | None = None, beam: Beam | None = None
    ) -> HostArray:
        """One centred image."""
        if not (0 <= chain < self.run.chains and 0 <= draw < self.run.draws_done):
            raise ChibiError(
                f"the run has chains 0 to {self.run.chains - 1} "
                f"and draws 0 to {self.run.draws_done - 1}"
            )
        return np.asarray(
            self.seen(self.draws(chain, draw, draw + 1).intensity(frequency), beam)[0]
        )

    def seen(self, images: HostArray, beam: Beam | None) -> HostArray:
        return images if beam is None else restore(images, self.run.grid, beam, self.grid(beam))

    def images(self, frequencies: Sequence[float], beam: Beam | None = None) -> list[ImageMoments]:
        """At each frequency in Hz: Jy/pixel, or Jy/beam with a `beam`."""
        missing = (each for each in frequencies if (each, beam) not in self._images)
        found = dict.fromkeys(missing, ImageMoments(Moments(), Moments()))
        for draws in self.chunks(beam) if found else ():
            for frequency, (linear, log10) in found.items():
                images = self.seen(draws.intensity(frequency), beam)
                logs = np.log10(np.maximum(images, np.finfo(images.dtype).tiny))
                found[frequency] = ImageMoments(linear.including(images), log10.including(logs))
        self._images.update({(frequency, beam): each for frequency, each in found.items()})
        return [self._images[frequency, beam] for frequency in frequencies]

    def average_bands(self, beam: Beam | None) -> None:
        """Make each band's mean images now, raw and restored: one pass is cheaper than many."""
        for each in None, beam:
            self.images([self.run.reference_frequency, *self.run.frequencies], each)

    def image(self, frequency: float | None = None, beam: Beam | None = None) -> ImageMoments:
        return self.images([frequency or self.run.reference_frequency], beam)[0]

    def spectral(self, beam: Beam | None = None) -> Moments:
        """`[terms, y, x]`: of each pixel, or of the images restored with a `beam`."""
        if beam not in self._spectral:
            found = Moments()
            for draws in self.chunks(beam):
                found = found.including(
                    draws.spectral()
                    if beam is None
                    else draws.terms(lambda each: self.seen(each, beam), self.run.frequencies)
                )
            self._spectral[beam] = found
        return self._spectral[beam]

    def term(self, term: int = 1, beam: Beam | None = None) -> Moments:
        """One spectral map, counting from 1: α and then β, or those of the run's law."""
        if not 1 <= term <= (order := len(self.run.model.maps)):
            raise ChibiError(f"the run has {order} spectral term(s), so there is no term {term}")
        return self.spectral(beam).part(term - 1)

    def constrained(self, term: int = 1, beam: Beam | None = None) -> HostArray:
        """Where there is emission, and the data say more of a spectral `term` than its prior."""
        return np.asarray(self.emission(beam) & self.informs(term, self.term(term, beam), beam))

    def informs(self, term: int, values: Moments, beam: Beam | None) -> HostArray:
        """Which `values` of a spectral `term` are known better than its prior would leave them."""
        unit = values.mean if self.run.model.maps[term - 1].logarithmic else 1.0
        uninformed = spectra.on_empty_sky(self._on_flat_sky(beam).deviation[term - 1])
        # A map that is nearly one number is known as well on empty sky as on the source.
        if roughness(self.run, term) <= uninformed / 2:
            uninformed = offset_deviation(self.run, term)
        return spectra.is_informed(values.deviation / unit, uninformed)

    def _on_flat_sky(self, beam: Beam | None) -> Moments:
        """The spectral fields as a `beam` would see them with no source in its wings.

        A bright source's wings can fill a restored map, and leave no empty sky to compare with.
        """
        if beam not in self._unweighted:
            found = Moments()
            for draws in self.chunks(beam):
                maps = draws.fields()
                found = found.including(averaged(maps, self.run.grid, beam) if beam else maps)
            self._unweighted[beam] = found
        return self._unweighted[beam]

    def emission(self, beam: Beam | None = None, frequency: float | None = None) -> HostArray:
        """Where the image has any, by default at the reference frequency."""
        grid, pixels = self.run.grid, self.image(frequency).linear.mean
        if beam is None:
            return spectra.stands_out(pixels)
        image = self.image(frequency, beam).linear
        floor = spectra.floor_of(pixels) * beam.area / (grid.dx * grid.dy)
        return spectra.is_detected(image.mean, image.deviation, floor)
