"""Gains that go with centred images, and data with gains divided out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import splu

from chibi_fn.backend import HostArray
from chibi_fn.data.observation import Observation
from chibi_fn.model.gain_layout import GainSites, amplitude_shear, phase_shear

_SELF_CALIBRATION_STEPS = 12
_FLAT = 1e-3
"""One over the width of a prior on gains that is there only to settle what the data leave open."""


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
    def of(cls, bands: Sequence[Observation], sites: GainSites) -> "PhaseFrame":
        group, design = sites.groups(), sites.incidence()[1]
        # Ranking over the whole track keeps the reference from hopping between stations.
        ranked = np.argsort(sites.ranks(bands), kind="stable")
        best = ranked[np.unique(group[ranked], return_index=True)[1]]
        pins = np.isin(np.arange(len(group)), best)
        normal = design.T @ design + scipy.sparse.diags_array(pins.astype(float))
        baselines = np.concatenate([np.column_stack([each.u, each.v]) for each in bands])
        return cls(best[group], splu(normal.tocsc()).solve(design.T @ baselines).T)

    def centred(self, phases: HostArray, centres: HostArray) -> HostArray:
        """`phases[draws, sites]` for images that were moved by minus `centres[draws, 2]`."""
        moved = phases + 2 * np.pi * centres @ self.uv
        return np.asarray(moved - moved[:, self.reference])


def fitted_gains(band: Observation, sites: GainSites, model: HostArray) -> HostArray:
    """Self-calibration: the complex `gains[sites]` that best take `model` to one band's data."""
    flat = _FLAT * scipy.sparse.eye_array(len(sites.band))
    snr, (total, difference) = np.abs(band.visibility) / band.sigma, sites.incidence()
    mismatch = np.log(np.where(snr > 0, band.visibility, model) / model)
    logs = amplitude_shear(sites, snr, flat).estimate @ mismatch.real
    logs = logs + 1j * (phase_shear(sites, snr, snr, weakest=0).estimate @ mismatch.imag)
    for _ in range(_SELF_CALIBRATION_STEPS):
        fitted = model * np.exp(total @ logs.real + 1j * (difference @ logs.imag))
        weight, pull = np.abs(fitted / band.sigma) ** 2, band.visibility / fitted - 1
        for design, part, unit in (total, pull.real, 1), (difference, pull.imag, 1j):
            normal = (design.T * weight) @ design + flat**2 * max(1, 1e-6 * weight.max())
            logs += unit * splu(normal.tocsc()).solve(design.T @ (weight * part)).clip(-0.5, 0.5)
    return np.asarray(np.exp(logs))


def free_share(band: Observation, sites: GainSites) -> HostArray:
    """Of each visibility's noise variance, what self-calibration leaves in its residual."""
    snr, flat = (
        np.abs(band.visibility) / band.sigma,
        _FLAT * scipy.sparse.eye_array(len(sites.band)),
    )
    shears = amplitude_shear(sites, snr, flat), phase_shear(sites, snr, snr)
    pairs = zip(sites.incidence(), shears, strict=True)
    variance = sum((design @ shear.spread).power(2).sum(axis=1) for design, shear in pairs)
    return np.asarray(1 - snr**2 * variance / 2)


def calibrated(
    bands: Sequence[Observation], sites: GainSites, gains: HostArray
) -> list[Observation]:
    """The data and their noise, divided by g₁ conj(g₂) for the complex `gains[sites]`."""
    first, second = gains[sites.of_row]
    products = np.split(first * second.conj(), np.cumsum([len(band) for band in bands])[:-1])
    return [divided(band, product) for band, product in zip(bands, products, strict=True)]


def divided(band: Observation, factor: HostArray) -> Observation:
    return replace(band, visibility=band.visibility / factor, sigma=band.sigma / np.abs(factor))
