"""Station gains for a given model, to first order about their present values."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
from scipy.special import chdtrc

from chibi_fn.backend import HostArray
from chibi_fn.data.observation import Observation

_LARGEST_STEP = 0.7
_PHASE_PRECISION = 0.1
_CELLS = 256
"""Along the longest baseline."""
_NEIGHBOURS = 2
_NO_FRINGES = 1e-3
"""The chance, for noise alone, of more power than a station without fringes may show."""


@dataclass(frozen=True)
class Track:
    """A band's rows with their gain segments. Gains are `[2, segments, stations]`: ln A, then φ."""

    band: Observation
    segment: HostArray

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        return 2, int(self.segment.max()) + 1, max(len(self.band.stations), 1)

    @cached_property
    def beam(self) -> float:
        return self.band.beam

    @cached_property
    def widths(self) -> HostArray:
        """Of the Gaussians to try: from half a beam to what the shortest baselines still see."""
        short = max(np.quantile(self.band.baseline_length, 0.01) * self.beam, 1 / 256)
        widths: HostArray = self.beam * 2.0 ** np.arange(-1, max(np.log2(0.6 / short), 0.1))
        return widths

    @cached_property
    def sites(self) -> HostArray:
        """`[2, rows]`: each row's two places among the segments and stations."""
        ends = np.stack([self.band.station1, self.band.station2])
        return np.asarray(self.segment * self.shape[2] + ends)

    @cached_property
    def is_present(self) -> HostArray:
        """`[segments, stations]`"""
        counts = np.bincount(self.sites.ravel(), minlength=self.shape[1] * self.shape[2])
        return counts.reshape(self.shape[1:]) > 0

    @cached_property
    def distinct(self) -> float:
        """The share of rows that repeat no other's place and time, as two dishes at a site do."""
        places = np.stack([self.band.u, self.band.v]) * np.sign(self.band.u) * self.beam
        cells = np.vstack([self.segment, np.round(places * _CELLS)])
        return float(np.unique(cells, axis=1).shape[1] / len(self.band))

    @cached_property
    def is_silent(self) -> HostArray:
        """Per row, whether one of its stations then has no fringes, while most rows do."""
        power = np.tile(np.abs(self.band.visibility / self.band.sigma) ** 2, 2)
        sites = self.sites.ravel()
        chance = chdtrc(2 * np.bincount(sites)[self.sites], np.bincount(sites, power)[self.sites])
        is_silent = (chance > _NO_FRINGES).any(axis=0)
        return np.asarray(is_silent & (is_silent.mean() < 0.5))

    @cached_property
    def usual_amplitude(self) -> HostArray:
        """Per row, the median of it and its neighbours in time on the same baseline."""
        band = self.band
        order = np.lexsort((band.baseline_length, band.time, band.baseline_index))
        place, baseline = np.argsort(order), band.baseline_index[order]
        first, stop = (baseline.searchsorted(band.baseline_index, n) for n in ("left", "right"))
        # Near the end of a track the window moves inwards, and on a short one it wraps.
        start = np.maximum(np.minimum(place - _NEIGHBOURS, stop - 2 * _NEIGHBOURS - 1) - first, 0)
        window = first + (start + np.arange(2 * _NEIGHBOURS + 1)[:, None]) % (stop - first)
        return np.asarray(np.median(np.abs(band.visibility)[order[window]], axis=0))

    @cached_property
    def incidence(self) -> Any:
        """From gains to each row's log amplitude, then each row's phase."""
        rows = np.arange(len(self.band))
        first, second = (
            scipy.sparse.csr_array(
                (1.0 + 0 * rows, (rows, site)), (len(rows), self.is_present.size)
            )
            for site in self.sites
        )
        return scipy.sparse.block_diag([first + second, first - second], format="csr")

    @cached_property
    def gather(self) -> Any:
        return self.incidence.T.tocsr()

    def row_gains(self, gains: HostArray) -> HostArray:
        return self.band.row_gains(np.exp(gains[0] + 1j * gains[1]), self.segment)

    def pairs(self, values: HostArray) -> HostArray:
        """`[segments, stations, stations]`: a value per row, summed for each first and second."""
        _, segments, stations = self.shape
        total = np.zeros(segments * stations**2, values.dtype)
        np.add.at(total, self.sites[0] * stations + self.band.station2, values)
        return total.reshape(segments, stations, stations)

    def phased_to(self, model: HostArray, sigma: HostArray) -> HostArray:
        """Gains of unit amplitude whose phases best bring `model` to the data."""
        links = self.pairs(self.band.visibility * model.conj() / sigma**2)
        links += links.conj().mT
        turns = np.linalg.eigh(links)[1][..., -1:]
        for _ in range(10):
            turns = np.exp(1j * np.angle(links @ turns + np.abs(links).mean(-1)[..., None] * turns))
        return np.stack([np.zeros(self.shape[1:]), np.angle(turns[..., 0])])


@dataclass(frozen=True)
class Linearised:
    """Residuals are in units of σ: along the model for every row, then across it."""

    track: Track
    to_frame: HostArray
    """Takes a change of the sky's visibilities to the same units and directions."""
    residual: HostArray
    strength: HostArray
    """Each row's model over its σ."""
    slope: HostArray
    """Of the residuals, against their own row's log amplitude or phase."""
    precision: HostArray
    """Of each gain's prior."""
    pull: HostArray
    """Of the priors on the gains."""
    whitener: HostArray
    """`[2, segments, stations, stations]`: W, where WᵀW is the covariance of the gains."""

    @classmethod
    def of(
        cls,
        track: Track,
        model: HostArray,
        gains: HostArray,
        sigma: HostArray,
        prior: HostArray,
        damping: float = 0.0,
    ) -> "Linearised":
        """`prior` is each station's deviation of ln A. Zeros hold every gain as it is."""
        row_gains = track.row_gains(gains)
        seen = row_gains * model
        turn = np.exp(-1j * np.angle(seen)) / sigma
        misfit, strength = (track.band.visibility - seen) * turn, np.abs(seen) / sigma
        snr = strength * prior.any()
        precision = np.full(track.shape, _PHASE_PRECISION)
        precision[0] = np.where(prior > 0, prior, 1) ** -2.0
        links = track.pairs(snr**2)
        links += links.mT
        diagonal = (1 + damping) * links.sum(axis=-1) + precision
        curvature = np.stack([links, -links]) + diagonal[..., None] * np.eye(track.shape[2])
        pull = -precision * gains * [[[1]], [[0]]]
        whitener = np.linalg.inv(np.linalg.cholesky(curvature))
        return cls(
            track,
            row_gains * turn,
            stacked(misfit),
            strength,
            np.tile(snr, 2),
            precision,
            pull,
            whitener,
        )

    def absorbed(self, columns: HostArray) -> HostArray:
        """The part of `columns[2 × rows, k]` that gains can mimic, on an orthonormal basis."""
        forces = self.track.gather @ (columns * self.slope[:, None])
        forces = forces.toarray() if scipy.sparse.issparse(forces) else forces
        whitened: HostArray = self.whitener @ forces.reshape(*self.track.shape, -1)
        return whitened.reshape(forces.shape)

    @cached_property
    def lasting(self) -> Any:
        """`[2 × rows, 2 × baselines]`, sparse: the residuals' slopes against an error of amplitude
        or phase that a baseline keeps all along the track."""
        baseline = np.unique(self.track.band.baseline_index, return_inverse=True)[1]
        places = np.arange(2 * len(baseline)), np.concatenate([2 * baseline, 2 * baseline + 1])
        return scipy.sparse.csr_array((np.tile(self.strength, 2), places))

    def force(self, residual: HostArray) -> HostArray:
        """On the same basis: how `residual` and the priors pull on the gains."""
        prior: HostArray = (self.whitener @ self.pull[..., None]).ravel()
        total: HostArray = self.absorbed(residual[:, None])[:, 0] + prior
        return total

    def step(self, residual: HostArray) -> HostArray:
        """The change of gains that best takes up `residual`."""
        step = self.whitener.mT @ self.force(residual).reshape(*self.track.shape, 1)
        clipped: HostArray = step[..., 0].clip(-_LARGEST_STEP, _LARGEST_STEP)
        return clipped

    @cached_property
    def leverage(self) -> HostArray:
        """The share of each residual that goes into fitting the gains."""
        covariance, band = self.whitener.mT @ self.whitener, self.track.band
        first, second, cross = (
            covariance[:, self.track.segment, one, other]
            for one, other in (
                (band.station1, band.station1),
                (band.station2, band.station2),
                (band.station1, band.station2),
            )
        )
        share: HostArray = self.slope**2 * (first + second + [[2], [-2]] * cross).ravel()
        return share


def stacked(values: HostArray) -> HostArray:
    return np.concatenate([values.real, values.imag], dtype=float)
