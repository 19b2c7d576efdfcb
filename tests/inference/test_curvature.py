import tracemalloc

import numpy as np

from chibi_fn.backend import jvp
from chibi_fn.inference.curvature import Anchors, data_probes
from chibi_fn.inference.pixels import no_roll
from scenes.problems import random_positions, small_band, small_problem


def probes_at(posterior, position, count):
    anchors = Anchors(position, no_roll(1))
    return data_probes(posterior, anchors, None, np.random.default_rng(0), count)


def test_probes_have_the_gauss_newton_curvature_as_their_covariance():
    posterior, count = small_problem(), 4096
    position, each = random_positions(posterior, 0), np.eye(posterior.size)
    at = position.repeat(posterior.size, axis=0)
    columns = jvp(lambda at: posterior.residual(posterior.split(at)), at, each)
    probes, expected = probes_at(posterior, position, count), columns @ columns.T
    error = np.sqrt(2 * np.outer(np.diag(expected), np.diag(expected)) / count)
    assert np.all(np.abs(probes.T @ probes / count - expected) <= 5 * error)


def test_probes_never_hold_all_their_noise_at_once():
    band, count = small_band(8e9, 0), 1024
    posterior = small_problem(bands=[band.take(np.arange(8000) % len(band))], gains=None)
    posterior(position := random_positions(posterior, 0))  # This plans the transform.
    tracemalloc.start()
    try:
        probes_at(posterior, position, count)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 0.5 * count * posterior.residual_count * np.float32().nbytes
