"""The likelihood of one segment with its gains integrated out, by Laplace's method.

Each ln A has a normal prior and each phase a uniform one. The stations must be connected.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import i0e

from chibi_fn.backend import HostArray

_STEPS, _SETTLED = 60, 1e-4
_WHOLE_CIRCLE = 1 / math.tau
"""The precision of the Gaussian whose integral is 2π: that of a phase the data do not see."""


class Integrated(NamedTuple):
    """Each draw's log likelihood is `volume` − |`residual`|²/2, for data in units of σ."""

    residual: HostArray
    """`[draws, numbers]`, at the best gains: of the data, then of the amplitudes' prior."""
    volume: HostArray
    """`[draws]`"""
    degrees: int
    """How many of the numbers the gains cannot absorb."""


def without_gains(data: HostArray, model: HostArray) -> Integrated:
    """For calibrated `data[rows]` and `model[draws, rows]`, both in units of σ."""
    misfit, volume = data - model, np.full(len(model), -len(data) * math.log(math.tau))
    return Integrated(np.hstack([misfit.real, misfit.imag]), volume, 2 * len(data))


@dataclass(frozen=True)
class FreeGains:
    data: HostArray
    """`[rows]`, in units of σ."""
    ends: HostArray
    """`[2, rows]`: the stations, counted from 0."""
    prior: HostArray
    """`[stations]`: the deviation of ln A."""

    def integrated(self, model: HostArray) -> Integrated:
        """For `model[draws, rows]`, in units of σ."""
        amplitude, phase = self.best(model)
        fitted = self.with_gains(model, amplitude, phase)
        residual, volume, degrees = without_gains(self.data, fitted)
        free_phases = len(self.prior) - 1
        volume -= np.log(self.prior).sum() + free_phases * math.log(math.tau) / 2
        curvatures = self._curvatures(fitted)
        volume -= sum(np.linalg.slogdet(each)[1] for each in curvatures) / 2
        # A weak station's phase follows von Mises's law, whose integral exceeds the Gaussian's.
        own = np.diagonal(curvatures[1], axis1=1, axis2=2)
        volume += np.log(i0e(own - _WHOLE_CIRCLE) * np.sqrt(math.tau * own)).sum(axis=1)
        residual = np.hstack([residual, amplitude / self.prior])
        return Integrated(residual, volume, degrees - free_phases)

    def drawn(self, model: HostArray, random: np.random.Generator) -> HostArray:
        """Each draw of `model`, times gains from their posterior given that draw."""
        best = self.best(model)
        roots = map(np.linalg.cholesky, self._curvatures(self.with_gains(model, *best)))
        amplitude, phase = (
            centre + _solved(root.mT, random.standard_normal(centre.shape))
            for centre, root in zip(best, roots, strict=True)
        )
        return self.with_gains(model, amplitude, phase)

    @cached_property
    def _incidence(self) -> tuple[HostArray, HostArray]:
        """`[rows, stations]` for ln A, and the same for the phases without the pinned one."""
        first, second = np.eye(len(self.prior))[self.ends]
        return first + second, np.delete(first - second, self._pinned, axis=1)

    @cached_property
    def _pinned(self) -> int:
        return int(np.bincount(self.ends.ravel(), np.tile(np.abs(self.data) ** 2, 2)).argmax())

    def with_gains(self, model: HostArray, amplitude: HostArray, phase: HostArray) -> HostArray:
        total, difference = self._incidence
        return np.asarray(model * np.exp(amplitude @ total.T + 1j * (phase @ difference.T)))

    def _curvatures(self, fitted: HostArray) -> tuple[HostArray, HostArray]:
        size, (total, difference) = np.abs(fitted)[:, None], self._incidence
        return (
            total.T * size**2 @ total + np.diag(self.prior**-2.0),
            difference.T * (size * np.abs(self.data)) @ difference
            + _WHOLE_CIRCLE * np.eye(len(self.prior) - 1),
        )

    def best(self, model: HostArray) -> tuple[HostArray, HostArray]:
        amplitude, phase = self._first_amplitudes(model), self._first_phases(model)
        (total, difference), moving = self._incidence, np.arange(len(model))
        for _ in range(_STEPS):
            fitted = self.with_gains(model[moving], amplitude[moving], phase[moving])
            pull = (self.data - fitted) * fitted.conj()
            slopes = pull.real @ total - amplitude[moving] / self.prior**2, pull.imag @ difference
            steps = list(map(_solved, self._curvatures(fitted), slopes))
            for values, step in zip((amplitude, phase), steps, strict=True):
                values[moving] += step / np.maximum(2 * np.abs(step).max(axis=1, keepdims=True), 1)
            moving = moving[sum(map(np.vecdot, steps, slopes)) > _SETTLED]
            if not len(moving):
                break
        return amplitude, phase

    def _first_amplitudes(self, model: HostArray) -> HostArray:
        """From the logarithms. At gains of one, a model far too bright has a singular curvature."""
        total, size = self._incidence[0], np.abs(self.data)
        weighted = total.T * size**2
        ratios = np.log(np.hypot(size, 1) / np.hypot(np.abs(model), 1))
        normal = weighted @ total + np.diag(self.prior**-2.0)
        return np.asarray(np.linalg.solve(normal, weighted @ ratios.T).T)

    def _first_phases(self, model: HostArray) -> HostArray:
        """Those of the leading eigenvector of data × conj(model), which no wrap can mislead."""
        first, second = np.eye(len(self.prior))[self.ends]
        links = first.T * (self.data * model.conj())[:, None] @ second
        links = links + links.mT.conj()
        scale = (np.abs(links).sum(axis=-1) + 1e-30) ** -0.5
        leading = np.linalg.eigh(links * scale[:, None] * scale[..., None])[1][..., -1]
        phases: HostArray = np.angle(leading * leading[:, [self._pinned]].conj())
        return np.delete(phases, self._pinned, axis=1)


def _solved(matrices: HostArray, vectors: HostArray) -> HostArray:
    return np.asarray(np.linalg.solve(matrices, vectors[..., None])[..., 0])
