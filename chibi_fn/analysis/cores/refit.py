"""What the data still ask of a draw's core, which the prior has held back.

The spectral maps' prior resists any difference between bands, and a curved one most. Left alone it
would halve the curvature of the shift against ln ν, and double k.
"""

import numpy as np

from chibi_fn.analysis.fit.prediction import compared
from chibi_fn.backend import HostArray
from chibi_fn.data.observation import Observation

_NUDGE = 0.01
"""Of the band's resolution."""


def refit_core(
    band: Observation, segment: HostArray, sky: HostArray, core: HostArray, priors: HostArray | None
) -> tuple[HostArray, HostArray]:
    """The move `[draws, 2]` of the core against the rest that best fits a band, with no prior.

    `sky` and `core` are visibilities `[draws, rows]`, and `priors` are as for `compared`. Also
    gives the covariance of that move, from the band's noise.
    """
    nudge = _NUDGE / band.baseline_length.max()
    turns = 2j * np.pi * nudge * np.stack([band.u, band.v])[:, None]
    # Free gains absorb a move of the whole source. Without them it must be fitted.
    parts = [core] if priors is not None else [core, sky]
    models = np.concatenate([sky[None], *(sky + turns * part for part in parts)])
    normal, pull = np.zeros((len(sky), len(models) - 1, len(models) - 1)), 0.0
    for _, found in compared(band, segment, models.reshape(-1, len(band)), priors):
        residuals = found.residual.reshape(len(models), len(sky), -1).swapaxes(0, 1)
        slopes = residuals[:, :1] - residuals[:, 1:]
        normal += slopes @ slopes.mT
        pull = pull + slopes @ residuals[:, :1].mT
    inverse = np.linalg.pinv(normal)
    return nudge * (inverse @ pull)[:, :2, 0], nudge**2 * inverse[:, :2, :2].mean(axis=0)
