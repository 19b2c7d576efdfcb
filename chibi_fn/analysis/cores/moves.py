"""Each draw's core, moved to where each band's data would have it."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import block_diag

from chibi_fn.analysis.cores.position import Registration
from chibi_fn.analysis.cores.refit import refit_core
from chibi_fn.analysis.draws import precisely
from chibi_fn.analysis.fit.replicas import gain_priors, thinned
from chibi_fn.analysis.maps.averages import Averages
from chibi_fn.backend import HostArray

_TOGETHER = 2**18
"""Draws × rows. Each fit has a fixed cost, which a chunk of a few draws would not repay."""


def core_moves(
    results: Averages, registration: Registration, most: int
) -> tuple[HostArray, HostArray]:
    """`[chains, draws, bands, 2]` and their noise's covariance, relative to the highest band."""
    run, moves, noises = results.run, [], []
    for number, (band, segment) in enumerate(zip(*run.observed, strict=True)):
        fits = [
            refit_core(band, segment, sky, core, gain_priors(run, band))
            for sky, core in _gathered(_visibilities(results, registration, number, most))
        ]
        moves.append(np.concatenate([move for move, _ in fits]))
        noises.append(np.mean([noise for _, noise in fits], axis=0))
    found, same = np.stack(moves, axis=1).reshape(run.chains, -1, len(moves), 2), np.eye(len(moves))
    relative = np.kron(same - same[-1], np.eye(2))
    return found - found[:, :, -1:], relative @ block_diag(*noises) @ relative.T


def _visibilities(
    results: Averages, registration: Registration, number: int, most: int
) -> Iterator[HostArray]:
    """`[2, draws, rows]`: of the whole sky and of its core, at band `number`."""
    run, rows = results.run, results.run.fitted_rows(number)
    for chain, start, stop, picked in thinned(run, most):
        values = precisely(run.values(chain, start, stop, picked))
        mask = registration.core_pixels(results.centres[chain, start:stop][picked])
        whole, rest = (
            run.model.predict(
                {**values, "intensity": share * values["intensity"]}, rows, gains=False
            )
            for share in (1, 1 - mask)
        )
        yield np.stack([whole, whole - rest])


def _gathered(pieces: Iterator[HostArray]) -> Iterator[HostArray]:
    waiting = []
    for piece in pieces:
        waiting.append(piece)
        if sum(each[0].size for each in waiting) >= _TOGETHER:
            yield np.concatenate(waiting, axis=1)
            waiting = []
    if waiting:
        yield np.concatenate(waiting, axis=1)
