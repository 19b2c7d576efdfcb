"""The linear step: positive fluxes for given components, with the gains free to follow."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.blas import dger
from scipy.optimize import nnls

from chibi_fn.backend import HostArray
from chibi_fn.inference.trial.calibration import Linearised, stacked
from chibi_fn.inference.trial.components import Components

_RIDGE = 1e-9


class Normal(NamedTuple):
    """χ² is fᵀ gram f − 2 targetᵀ f and a constant, for fluxes f in units of `scale`."""

    gram: HostArray
    target: HostArray
    scale: HostArray
    columns: HostArray

    @classmethod
    def of(cls, sky: Components, linear: Linearised, lasting: float = 0.0) -> "Normal":
        """`linear` is about a model whose visibilities are those of `sky`, or close to them.

        With `lasting`, each baseline may also be off by about that fraction all along the track.
        """
        band = linear.track.band
        columns = stacked(sky.waves(band.u, band.v) * linear.to_frame[:, None].astype(np.complex64))
        scale = 1 / np.linalg.norm(columns, axis=0)
        columns *= scale
        absorbed = linear.absorbed(columns)
        gram = columns.T @ columns - absorbed.T @ absorbed + _RIDGE * np.eye(len(scale))
        force = columns.T @ linear.residual - absorbed.T @ linear.force(linear.residual)
        if lasting:
            errors = lasting * linear.lasting
            mimicked = linear.absorbed(errors)
            own = (errors.T @ errors).toarray() - mimicked.T @ mimicked + np.eye(errors.shape[1])
            cross = errors.T @ columns - mimicked.T @ absorbed
            share = np.linalg.solve(own, cross).T
            gram -= share @ cross
            force -= share @ (
                errors.T @ linear.residual - mimicked.T @ linear.force(linear.residual)
            )
        return cls(gram, force + gram @ (sky.flux / scale), scale, columns)

    def solve(self, allowed: HostArray, least_gain: float) -> HostArray:
        """The best fluxes in Jy, without the components that lower χ² by under `least_gain`."""
        flux, kept = np.zeros(len(self.scale)), np.flatnonzero(allowed)
        if len(kept):
            lower = np.linalg.cholesky(self.gram[np.ix_(kept, kept)])
            data = solve_triangular(lower, self.target[kept], lower=True)
            flux[kept] = nnls(lower.T, data, maxiter=30 * len(kept))[0]
        if least_gain and len(kept := np.flatnonzero(flux)):
            flux[kept] = _pruned(
                flux[kept], np.linalg.inv(self.gram[np.ix_(kept, kept)]), least_gain
            )
        scaled: HostArray = flux * self.scale
        return scaled

    def significance(self, is_present: HostArray) -> HostArray:
        """Each other component's best flux over its error, as only the present ones adjust."""
        cross = self.gram[is_present]
        share = np.linalg.solve(cross[:, is_present], cross)
        force = self.target - self.target[is_present] @ share
        left = self.gram.diagonal() - np.sum(cross * share, axis=0)
        return np.asarray(force / np.sqrt(left.clip(min=1e-6)) * ~is_present)


def _pruned(flux: HostArray, covariance: HostArray, least_gain: float) -> HostArray:
    """Drop the least needed component, refit the rest, and repeat."""
    is_kept, covariance = np.ones(len(flux), bool), np.asfortranarray(covariance)
    for _ in range(len(flux) - 1):
        variance = np.where(is_kept, covariance.diagonal(), 1.0)
        gain = np.where(is_kept, flux * np.abs(flux) / variance, np.inf)
        worst = int(gain.argmin())
        if gain[worst] >= least_gain:
            break
        column, is_kept[worst] = covariance[:, worst].copy(), False
        flux = flux - column * flux[worst] / column[worst]
        covariance = dger(-1 / column[worst], column, column, a=covariance, overwrite_a=True)
    return np.where(is_kept, flux.clip(min=0), 0.0)
