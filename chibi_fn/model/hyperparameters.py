"""The model's scalars and their priors, on scales without bounds."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from chibi_fn.backend import Array, Backend, HostArray, namespace, sum_of_products

Item = TypeVar("Item")
OwnPrior: TypeAlias = Callable[[Array], tuple[Array, Array]]
"""From a hyperparameter to its log density and the derivative of that."""


class Hyperparameters(NamedTuple, Generic[Item]):
    """Each is `[..., count]`. The maps are δ, then the spectral maps."""

    log_sigma: Item
    """Per map: the scale of its random field."""
    log_rho: Item
    """Per map: the correlation length in pixels."""
    logit_floor: Item
    """The share of the mean image that is spread evenly."""
    log_flux: Item
    spectral_offset: Item
    """Per spectral map."""
    log_flux_scale: Item
    """Per band: a calibration factor for the whole track."""
    template: Item
    """Per parameter of a template."""
    large_scale: Item
    """Those of `LargeScale`, if there is one."""


class Prior(NamedTuple):
    """The value is `centre + scale × t`, and t has the log density, up to a constant,

        slope t − precision t²/2 − wall exp(rate t) − fold ln(1 + exp t).

    One family covers every default, so all are evaluated at once. A scale of 0 fixes the value.
    """

    centre: float
    scale: float = 1.0
    slope: float = 0.0
    precision: float = 0.0
    wall: float = 0.0
    rate: float = 0.0
    fold: float = 0.0


def fixed(value: float) -> Prior:
    return Prior(value, scale=0.0)


def normal(mean: float, deviation: float) -> Prior:
    return Prior(mean, deviation, precision=1.0)


def log_of_half_normal(deviation: float) -> Prior:
    return Prior(math.log(deviation), slope=1.0, wall=0.5, rate=2.0)


def log_of_inverse_gamma(shape: float, scale: float) -> Prior:
    return Prior(math.log(scale), slope=-shape, wall=1.0, rate=-1.0)


def log_of_exponential() -> Prior:
    return Prior(0.0, slope=1.0, wall=1.0, rate=1.0)


def logit_of_uniform() -> Prior:
    return Prior(0.0, slope=1.0, fold=2.0)


@dataclass(frozen=True)
class Scalars:
    """Maps the free coordinates t to `Hyperparameters`, and holds their joint prior."""

    spans: Hyperparameters[slice]
    is_free: HostArray
    centres: Array
    embedding: Array
    """[all, free]"""
    free: Prior
    """With an array in each field."""
    own: Mapping[int, OwnPrior]
    """Further factors, by the place of their hyperparameter among all."""

    @classmethod
    def of(
        cls,
        priors: Hyperparameters[Sequence[Prior]],
        backend: Backend,
        own: Mapping[int, OwnPrior],
    ) -> "Scalars":
        ends = accumulate((len(group) for group in priors), initial=0)
        spans = Hyperparameters(*(slice(*pair) for pair in pairwise(ends)))
        table = np.array([prior for group in priors for prior in group], dtype=float)
        is_free = table[:, 1] != 0
        embedding = np.diag(table[:, 1])[:, is_free]
        arrays = backend.put((table[:, 0], embedding, Prior(*table[is_free].T)))
        return cls(spans, is_free, *arrays, own)

    @property
    def size(self) -> int:
        return int(self.embedding.shape[1])

    def values(self, coordinates: Array) -> Hyperparameters[Array]:
        flat = self.centres + sum_of_products(coordinates[..., None, :], self.embedding)
        return Hyperparameters(*(flat[..., span] for span in self.spans))

    def pullback(self, cotangent: Hyperparameters[Array]) -> Array:
        flat = namespace(cotangent.log_rho).concat(cotangent, axis=-1)
        return sum_of_products(flat[..., None, :], self.embedding.mT)

    def log_prior(self, t: Array) -> tuple[Array, Array]:
        """The log density and its gradient."""
        xp, prior = namespace(t), self.free
        wall, spring = prior.wall * xp.exp(prior.rate * t), prior.precision * t
        softplus = xp.logaddexp(t, xp.zeros_like(t))
        value = (prior.slope - 0.5 * spring) * t - wall - prior.fold * softplus
        gradient = prior.slope - spring - prior.rate * wall - prior.fold * xp.exp(t - softplus)
        total = xp.sum(value, axis=-1)
        for index, density in self.own.items():
            along = self.embedding[index, :]
            h = self.centres[index : index + 1] + sum_of_products(t, along)[..., None]
            log_density, slope = density(h)
            total, gradient = total + log_density[..., 0], gradient + slope * along
        return total, gradient
