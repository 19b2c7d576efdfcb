"""A prior on the gains' amplitudes whose widths are fitted, station by station."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any

import numpy as np
import scipy.sparse

from chibi_fn.backend import Array, HostArray, namespace, sum_of_products
from chibi_fn.backend.sparse import Sparse
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.model.instrument.gain_layout import GainSites
from chibi_fn.model.parameters import Scalar
from chibi_fn.model.piece import Piece, Values
from chibi_fn.model.priors import Link, Prior


class GainWidths(Piece):
    """A station's ln A is an offset for each band's whole track, plus a scatter about it.

    Their deviations, `gain_offset_width` and `gain_width`, are the station's own. Scatter averages
    down over a track and an offset does not, so the error bars need both.
    """

    width: float = 0.1
    offset_width: float = 0.05
    """The medians of their log-normal priors."""
    spread: float = 1.0
    """The deviation of the logarithm of each."""
    least: float = 0.02
    """Added to each width. Self-calibrated data have gains of one, which is no proof of them."""
    guesses: Mapping[str, float] = field(default_factory=dict)
    """Of each station's width. They set the sampler's coordinates, and no density uses them."""

    def declared(self, stations: Sequence[str], fixed: Mapping[str, float]) -> list[Scalar]:
        """A station whose width is `fixed` has no offset."""
        width = Prior(Link("exp", self.width, self.least), scale=self.spread, precision=1.0)
        offset = Prior.log_normal(self.offset_width, self.spread)
        widths = [Prior.log_normal(fixed[n], 0.0) if n in fixed else width for n in stations]
        offsets = [Prior(Link("exp", 0.0), scale=0.0) if n in fixed else offset for n in stations]
        # Narrow widths would make the first image explain the gains, with ghosts.
        start = np.maximum(self.first_guess(stations, fixed), self.least + 2 * self.width).tolist()
        return [
            Scalar("gain_width", widths, dimension="station", start=start),
            Scalar("gain_offset_width", offsets, dimension="station", start=start),
        ]

    def first_guess(self, stations: Any, fixed: Mapping[str, float]) -> HostArray:
        guesses = {name: max(each, self.least + 0.02) for name, each in self.guesses.items()}
        return np.array([{**guesses, **fixed}.get(name, self.width) for name in stations])


class WidthDensity:
    """With each offset integrated out. It takes ln A as whitened for the first guess."""

    def __init__(
        self, sites: GainSites, rows: Visibilities, whitener: Any, guess: HostArray
    ) -> None:
        station, count = np.searchsorted(rows.stations, sites.station), len(rows.stations)
        keys, track = np.unique(sites.gain_set * count + station, return_inverse=True)
        self._guess, self._station = guess, keys % count
        """Of each track, which is one station's gains in one gain set."""
        along = whitener @ np.ones(len(track))
        self._length = np.sqrt(np.bincount(track, along**2))
        """Of an offset of one, once whitened."""
        self._count = np.bincount(station, minlength=count).astype(float)
        places = track, np.arange(len(track))
        self.members = scipy.sparse.csr_array(
            (np.ones(len(track)), (station, places[1])), (count, len(track))
        )
        self._of_stations = Sparse(self.members)
        self._means = Sparse(scipy.sparse.csr_array((along / self._length[track], places)))

    def tightness(self, values: Values) -> Array:
        """`[..., stations]`: the precision of the scatter, over that of the first guess."""
        return (self._guess / values["gain_width"]) ** 2

    def __call__(self, values: Values, white: Array) -> Array:
        xp, tightness, means = namespace(white), self.tightness(values), self._means(white)
        own, loosening = self._of_tracks(values)
        absorbed = own * (1 - 1 / loosening) * means * means - xp.log(loosening)
        work = sum_of_products(self._of_stations(white * white), tightness)
        volume = xp.sum(self._count * xp.log(tightness), axis=-1)
        return 0.5 * (volume - work + xp.sum(absorbed, axis=-1))

    def tension(self, values: Values, white: Array) -> Array:
        xp, loosening = namespace(white), self._of_tracks(values)[1]
        kept = white - self._means.transposed(self._means(white) * (1 - loosening**-0.5))
        return kept * self._of_stations.transposed(xp.sqrt(self.tightness(values)))

    def _of_tracks(self, values: Values) -> tuple[Array, Array]:
        """The tightness, and the factor by which the offset raises the variance of the mean."""
        own, offset = (
            namespace(each).take(each, self._station, axis=-1)
            for each in (self.tightness(values), values["gain_offset_width"])
        )
        return own, 1 + own * (offset * self._length) ** 2
