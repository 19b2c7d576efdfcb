"""The likelihood of log closure amplitudes and closure phases, with their full covariance."""

import math

import numpy as np

from chibi_fn.backend import Array, namespace
from chibi_fn.backend.primitives import polar
from chibi_fn.backend.sparse import Sparse
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.model.likelihood import Likelihood, Prediction
from chibi_fn.model.likelihood.closure_layout import ClosureSet, closure_set
from chibi_fn.model.piece import Values

LOGARITHMIC_ABOVE = 50.0
"""The signal-to-noise ratio from which a visibility's log amplitude and phase are Gaussian."""
_FAINTEST = 1e-3
"""In σ. A visibility of exactly zero has no logarithm."""


class Closures(Likelihood):
    """Gaussian in c = ln A + iψ, the model's closures less the data's, with ψ wrapped to ±π.

    Its χ² is Σ snr² |e|², where e is each visibility's share of c: what is left once the best gains
    are taken out. Any independent set of closures gives the same e.

    A weak visibility's logarithm is far from Gaussian, which would bias the image. So it counts
    with exp(e) − 1, its complex residual. That is the same to first order, but it holds at any
    signal-to-noise ratio, never wraps, and lets the model pass through zero.
    """

    def layout(self, rows: Visibilities) -> ClosureSet:
        return rows.planned(ClosureSet, lambda: closure_set(rows))

    def residual(self, values: Values, rows: Visibilities, predicted: Prediction) -> Array:
        plan = rows.planned(self, lambda: _Shares(rows, self.layout(rows)), uses_sigma=True)
        return plan(predicted.visibility)


class _Shares:
    def __init__(self, rows: Visibilities, closures: ClosureSet) -> None:
        observed = np.where(rows.strength > _FAINTEST, rows.visibility, _FAINTEST * rows.sigma)
        snr, self._inverse = np.abs(observed) / rows.sigma, 1 / observed
        self._snr, self._is_weak = np.tile(snr, 2), 1.0 * (rows.strength < LOGARITHMIC_ABOVE)
        self._to_closures = Sparse(closures.design())
        self._to_gains = Sparse(closures.gain_directions(snr))

    def __call__(self, visibility: Array) -> Array:
        """Each visibility's e, in units of its noise."""
        xp, weak, (size, angle) = (
            namespace(visibility),
            self._is_weak,
            polar(visibility * self._inverse),
        )
        amplitude, phase = _halves(self._to_closures(xp.concat((xp.log(size), angle), axis=-1)))
        phase = phase - math.tau * xp.round(phase / math.tau)
        # Where c is weak, gains are fitted to a smooth, bounded function that starts as c does.
        soft = xp.tanh(weak * amplitude), xp.sin(weak * phase) / xp.cosh(weak * amplitude)
        whitened = self._with_strong(soft, amplitude, phase)
        gains = _halves(self._to_gains.transposed(self._to_gains(whitened)) / self._snr)
        amplitude, phase = amplitude - gains[0], phase - gains[1]
        size, angle = xp.exp(weak * amplitude), weak * phase
        return self._with_strong((size * xp.cos(angle) - 1, size * xp.sin(angle)), amplitude, phase)

    def _with_strong(self, weak: tuple[Array, Array], amplitude: Array, phase: Array) -> Array:
        parts = [
            own + (1 - self._is_weak) * log
            for own, log in zip(weak, (amplitude, phase), strict=True)
        ]
        return self._snr * namespace(phase).concat(parts, axis=-1)


def _halves(values: Array) -> tuple[Array, Array]:
    middle = values.shape[-1] // 2
    return values[..., :middle], values[..., middle:]
