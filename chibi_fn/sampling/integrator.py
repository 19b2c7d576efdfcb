"""Hamiltonian dynamics. Momenta live in the metric's whitened space, where the mass is one."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

from chibi_fn.backend import Array, sum_of_products

LogDensity: TypeAlias = Callable[[Array], tuple[Array, Array]]
"""From positions `[chains, size]`, the log density `[chains]` and its gradient."""


class Metric(Protocol):
    """A named tuple of arrays for a matrix L, where L Lᵀ is the inverse mass."""

    def push(self, whitened: Array) -> Array:
        """L z"""
        ...

    def pull(self, gradient: Array) -> Array:
        """Lᵀ g"""
        ...


class Phase(NamedTuple):
    """A point of phase space for each chain."""

    position: Array
    momentum: Array
    force: Array
    log_density: Array

    @property
    def energy(self) -> Array:
        return 0.5 * sum_of_products(self.momentum, self.momentum) - self.log_density


def phase_at(log_density: LogDensity, metric: Metric, position: Array, momentum: Array) -> Phase:
    value, gradient = log_density(position)
    return Phase(position, momentum, metric.pull(gradient), value)


def leapfrog(log_density: LogDensity, metric: Metric, start: Phase, step: Array) -> Phase:
    """One step of size `step[chains, 1]`.

    The drift is shortened just so that a whitened Gaussian is followed exactly. Otherwise the many
    coordinates that only the prior holds would add up to an error that grows with the grid.
    """
    half = 0.5 * step
    momentum, drift = start.momentum + half * start.force, step / (1 + half * half)
    end = phase_at(log_density, metric, start.position + metric.push(drift * momentum), momentum)
    return end._replace(momentum=momentum + half * end.force)
