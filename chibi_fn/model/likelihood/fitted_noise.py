"""Noise as part of the model: its size and its tails are fitted with the image."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse

from chibi_fn.backend import Array, HostArray, namespace
from chibi_fn.backend.sparse import Sparse
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.model.likelihood import Likelihood, Prediction
from chibi_fn.model.parameters import Scalar
from chibi_fn.model.piece import Values
from chibi_fn.model.priors import Link, Prior

USUAL_FLOOR = 0.01
_TAIL = Prior(Link("sigmoid", 0.25), slope=1.0, fold=5.0)
"""A quarter of Beta(1, 4). With heavier tails the image would fit some rows and drop the rest."""


class FittedNoise(Likelihood):
    """Student's t in the complex plane, with 1/`noise_tail` degrees of freedom and the width

        s² = (`noise_scale` σ)² + (`noise_floor` |V|)² + `variability`² / (1 + (|u|/knee)²)^slope.

    V is the model's visibility. The scale, the floor and the tail are each band's own. A row that
    lies far out costs only the logarithm of its χ², and so loses its weight.
    """

    scale_prior: float = 1.0
    """The deviation of ln(noise_scale). Zero fixes it at one."""
    floor_prior: float = 0.05
    """The mean of the floor's exponential prior. Zero leaves the floor out."""
    variability: float = 0.0
    """The median of its prior, in Jy. Zero for a steady source."""
    knee: float = 1.0
    """The length of baseline, in wavelengths, that begins to resolve what varies."""
    scales: Sequence[float] = ()
    floors: Sequence[float] = ()
    """First guesses for each band. They set the sampler's coordinates, and no density uses them."""
    doubts: HostArray | None = None
    """Likewise: the factor by which each row's σ is first taken to be too small."""

    def scalars(self, rows: Visibilities) -> Sequence[Scalar]:
        def per_band(name: str, prior: Prior, start: Sequence[float]) -> Scalar:
            return Scalar(name, [prior] * rows.band_count, dimension="band", start=start)

        ones, floors = [1.0] * rows.band_count, self.floors or [USUAL_FLOOR] * rows.band_count
        own = [
            per_band("noise_scale", Prior.log_normal(1.0, self.scale_prior), self.scales or ones)
        ]
        if self.floor_prior:
            own.append(per_band("noise_floor", Prior.exponential(self.floor_prior), floors))
        # A heavy start keeps a wild row from bending the first image.
        own.append(per_band("noise_tail", _TAIL, [0.2] * len(ones)))
        if self.variability:
            size, slope = Prior.log_normal(self.variability, 1.0), Prior.log_normal(1.0, 0.5)
            own.append(Scalar("variability", size, "Jy", start=[self.variability]))
            own.append(Scalar("variability_slope", slope, start=[1.0]))
        return own

    def __call__(self, values: Values, rows: Visibilities, predicted: Prediction) -> Array:
        xp, variance = namespace(predicted.residual), self.variance(values, rows, predicted.power)
        excess = xp.log1p(_of_rows(values["noise_tail"], rows) * (predicted.chi2 / variance))
        return -_of_rows(1 + 0.5 / values["noise_tail"], rows) * excess - xp.log(variance)

    def residual(self, values: Values, rows: Visibilities, predicted: Prediction) -> Array:
        """With each row's weight, so that its mean square is one."""
        xp, variance = namespace(predicted.residual), self.variance(values, rows, predicted.power)
        factor = xp.sqrt(self.weight(values, rows, predicted.chi2 / variance) / variance)
        return predicted.residual * xp.concat((factor, factor), axis=-1)

    def weight(self, values: Values, rows: Visibilities, chi2: Array) -> Array:
        """What each row keeps of its weight, given its |misfit|²/s²."""
        tail = _of_rows(values["noise_tail"], rows)
        return (1 + 2 * tail) / (1 + tail * chi2)

    def variance(self, values: Values, rows: Visibilities, power: Array) -> Array:
        """s²/σ² of each row, given its |V|²/σ²."""
        total = _of_rows(values["noise_scale"] ** 2, rows) * (rows.thermal / rows.sigma) ** 2
        if self.floor_prior:
            total = total + _of_rows(values["noise_floor"] ** 2, rows) * power
        if self.variability:
            fall = namespace(total).exp(-values["variability_slope"] * self._resolved(rows))
            total = total + values["variability"] ** 2 * fall * rows.sigma**-2.0
        return total + _loosened_share(rows) if rows.added_noise else total

    def first_guess(self, rows: Visibilities) -> Visibilities:
        """With the σ that the sampler's coordinates are made for."""
        doubts = 1.0 if self.doubts is None else self.doubts
        return rows.expecting(doubts * np.sqrt(self._first_variances(rows).sum(axis=0)))

    def growth(self, rows: Visibilities, mixing: scipy.sparse.sparray) -> "Growth":
        """For sums of the rows with the weights `mixing[sums, rows]`."""
        terms, loose = self._first_variances(rows), _loosened_share(rows)
        shares = terms / terms.sum(axis=0) * (1 - loose)
        blocks, names = [], []
        for share, scalar in zip(shares, self._sizes(rows), strict=True):
            column = rows.band * bool(scalar.dimension)
            entries = share / np.square(scalar.start)[column], (np.arange(len(rows)), column)
            blocks.append(mixing @ scipy.sparse.csr_array(entries))
            names.append(scalar.name)
        return Growth(names, Sparse(scipy.sparse.hstack(blocks)), mixing @ loose)

    def _resolved(self, rows: Visibilities) -> HostArray:
        return np.asarray(np.log1p((rows.baseline_length / self.knee) ** 2))

    def _sizes(self, rows: Visibilities) -> list[Scalar]:
        names = "noise_scale", "noise_floor", "variability"
        return [each for each in self.scalars(rows) if each.name in names]

    def _first_variances(self, rows: Visibilities) -> HostArray:
        """`[terms, rows]`, in the order of `_sizes`."""
        shapes = {
            "noise_scale": rows.thermal**2,
            "noise_floor": np.abs(rows.visibility) ** 2,
            "variability": np.exp(-self._resolved(rows)),
        }
        return np.array(
            [
                shapes[each.name] * np.square(each.start)[rows.band * bool(each.dimension)]
                for each in self._sizes(rows)
            ]
        )


class Growth:
    """How far weighted sums of the rows' variances have grown from the first guess."""

    def __init__(self, names: Sequence[str], shares: Sparse, constant: HostArray) -> None:
        self._names, self._shares, self._constant = names, shares, constant

    def __call__(self, values: Values) -> Array:
        sizes = [values[name] for name in self._names]
        return self._shares(namespace(sizes[0]).concat(sizes, axis=-1) ** 2) + self._constant


def _of_rows(of_bands: Array, rows: Visibilities) -> Array:
    if rows.band_count == 1:
        return of_bands
    members = np.ones(len(rows)), (np.arange(len(rows)), rows.band)
    return rows.planned(_of_rows, lambda: Sparse(scipy.sparse.csr_array(members)))(of_bands)


def _loosened_share(rows: Visibilities) -> HostArray:
    return np.asarray((rows.added_noise * np.abs(rows.visibility) / rows.sigma) ** 2)
