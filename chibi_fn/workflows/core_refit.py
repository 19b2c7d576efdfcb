"""Each draw's core, moved to where each band's data would have it."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import block_diag

from chibi_fn.analysis.core_refit import refit_core
from chibi_fn.analysis.core_shift import Registration
from chibi_fn.backend import HostArray
from chibi_fn.model.transform import plan_transform
from chibi_fn.workflows.replicas import gain_priors, sky_visibilities, thinned
from chibi_fn.workflows.results import Results

_TOGETHER = 2**18
"""Draws × rows. Each fit has a fixed cost, which a chunk of a few draws would not repay."""


def core_moves(
    results: Results, registration: Registration, most: int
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
    results: Results, registration: Registration, number: int, most: int
) -> Iterator[HostArray]:
    """`[2, draws, rows]`: of the whole sky and of its core, at band `number`."""
    run, band = results.run, results.run.observed[0][number]
    transform = plan_transform(run.grid, band.u, band.v)
    skies = sky_visibilities(run, number, band, most)
    for (chain, start, stop, picked), sky in zip(thinned(run, most), skies, strict=True):
        mask = registration.core_pixels(results.centres[chain, start:stop][picked])
        cores = run.intensity(chain, start, stop, run.frequencies[number])[picked] * mask
        scale = run.read("posterior/flux_scale", chain, start, stop)[picked, number, None]
        yield np.stack([sky, scale * transform.forward(cores.astype(float))])


def _gathered(pieces: Iterator[HostArray]) -> Iterator[HostArray]:
    waiting = []
    for piece in pieces:
        waiting.append(piece)
        if sum(each[0].size for each in waiting) >= _TOGETHER:
            yield np.concatenate(waiting, axis=1)
            waiting = []
    if waiting:
        yield np.concatenate(waiting, axis=1)
