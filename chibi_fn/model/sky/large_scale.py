"""Flux far outside the image, which only the shortest baselines see."""

import math
from collections.abc import Sequence

import numpy as np

from chibi_fn.backend import Array, HostArray, namespace
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.images.grid import UAS
from chibi_fn.model.parameters import Scalar
from chibi_fn.model.piece import Values
from chibi_fn.model.priors import Prior
from chibi_fn.model.sky import Sky

_DEEPEST_FALL = 40.0
"""Keeps out subnormal numbers, which are slow."""


def gaussian_fall(fwhm: float, baseline: HostArray) -> HostArray:
    """−ln(V/flux) of a circular Gaussian."""
    return (math.pi * fwhm * baseline) ** 2 / (4 * math.log(2))


class LargeScale(Sky):
    """A circular Gaussian on the phase centre, with a power-law spectrum. It needs no pixels."""

    fwhm: float
    flux: float
    """The scale of the half-normal prior on its flux at the reference frequency."""
    reference_frequency: float
    index_prior: float = 1.0
    """The deviation of its spectral index."""

    def scalars(self, rows: Visibilities) -> Sequence[Scalar]:
        return [
            Scalar("large_scale_flux", Prior.half_normal(self.flux), "Jy"),
            Scalar("large_scale_index", Prior.normal(0.0, self.index_prior)),
            Scalar("large_scale_fwhm_uas", Prior.log_normal(self.fwhm / UAS, 0.0), "uas"),
        ]

    def __call__(self, values: Values, rows: Visibilities) -> Array:
        flux, index, fwhm = (values[f"large_scale_{n}"] for n in ("flux", "index", "fwhm_uas"))
        xp, log_frequency = namespace(flux), np.log(rows.frequency / self.reference_frequency)
        fall = xp.minimum(fwhm**2 * gaussian_fall(UAS, rows.baseline_length), _DEEPEST_FALL)
        return flux * xp.exp(index * log_frequency - fall)
