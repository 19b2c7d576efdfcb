"""Gains that go with centred images, and data with gains divided out."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import splu

from chibi_fn.analysis.fit.prediction import gain_groups
from chibi_fn.backend import HostArray
from chibi_fn.data.observation import Observation
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.model.instrument.gain_layout import (
    GainSites,
    amplitude_shear,
    gain_sites,
    phase_shear,
)

_WIDE = 30.0
"""The width of a prior on gains that is there only to settle what the data leave open."""


class Gains(NamedTuple):
    """The posterior of each site's gain. Phases are radians, with circular statistics."""

    sites: GainSites
    amplitude: HostArray
    amplitude_std: HostArray
    phase: HostArray
    phase_std: HostArray
    is_reference: HostArray
    """Whether the other phases of its segment are measured from this one."""


@dataclass(frozen=True)
class PhaseFrame:
    """What ties the phases of gains to the position of the image."""

    reference: HostArray
    """For each site, the most sensitive site of those that baselines connect it to."""
    uv: HostArray
    """`[2, sites]`, such that a baseline is its first station's minus its second's."""

    @classmethod
    def of(cls, rows: Visibilities) -> "PhaseFrame":
        sites = gain_sites(rows)
        group, design = sites.groups(), sites.incidence()[1]
        # Ranking over the whole track keeps the reference from hopping between stations.
        ranked = np.argsort(sites.ranks(rows), kind="stable")
        best = ranked[np.unique(group[ranked], return_index=True)[1]]
        pins = np.isin(np.arange(len(group)), best)
        normal = design.T @ design + scipy.sparse.diags_array(pins.astype(float))
        baselines = np.column_stack([rows.u, rows.v])
        return cls(best[group], splu(normal.tocsc()).solve(design.T @ baselines).T)

    def centred(self, phases: HostArray, centres: HostArray) -> HostArray:
        """`phases[draws, sites]` for images that were moved by minus `centres[draws, 2]`."""
        moved = phases + 2 * np.pi * centres @ self.uv
        return np.asarray(moved - moved[:, self.reference])


def best_gain_factors(band: Observation, segment: HostArray, model: HostArray) -> HostArray:
    """Self-calibration: each row's g₁ conj(g₂) that best takes `model[rows]` to the data."""
    factors = np.ones(len(band), complex)
    for rows, gains in gain_groups(band, segment, np.full(len(band.stations), _WIDE)):
        factors[rows] = gains.with_gains(
            factors[rows], *gains.best(model[None, rows] / band.sigma[rows])
        )[0]
    return factors


def free_share(band: Observation, segment: HostArray) -> HostArray:
    """Of each visibility's noise variance, what self-calibration leaves in its residual."""
    sites = gain_sites(Visibilities.of([band], [segment]))
    snr, flat = (
        np.abs(band.visibility) / band.sigma,
        scipy.sparse.eye_array(len(sites.gain_set)) / _WIDE,
    )
    shears = amplitude_shear(sites, snr, flat), phase_shear(sites, snr, snr)
    pairs = zip(sites.incidence(), shears, strict=True)
    variance = sum((design @ shear.spread).power(2).sum(axis=1) for design, shear in pairs)
    return np.asarray(1 - snr**2 * variance / 2)


def divided(band: Observation, factor: HostArray) -> Observation:
    return replace(band, visibility=band.visibility / factor, sigma=band.sigma / np.abs(factor))
