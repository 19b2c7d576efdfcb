"""All that a GPU does with a posterior, on an emulated one, for models with every kind of piece."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from chibi_fn import Call, Model
from chibi_fn.backend import Backend, with_gradient
from chibi_fn.backend.control import recorded
from chibi_fn.backend.records import arrays_in
from chibi_fn.inference import curvature, geometry
from chibi_fn.inference.chart import charted_density, to_point
from chibi_fn.model.instrument.flux_scale import FluxScale
from chibi_fn.model.likelihood.closures import Closures
from chibi_fn.model.posterior import build_posterior
from chibi_fn.planning.options import ImagingOptions
from chibi_fn.planning.plan import make_plan
from chibi_fn.sampling.integrator import Phase, leapfrog
from scenes.heavy_tails import LogisticField, StudentNoise
from scenes.problems import random_positions
from scenes.runs import OPTIONS, bands
from tests.backend.emulation import emulated, needs_compiler
from tests.own_pieces import Double, Efficiency, ExponentialDisk, PowerLawField, Screen

BUILT_IN = {"phase_transfer": True, "gain_timescale": "2h", "template": "slashed-ring+plummer"}
BUILT_IN |= {"law": "cut-off:500GHz", "centring": "pin", "large_scale": "150uas", "noise": 0.1}


def with_gains():
    model = make_plan(bands(), ImagingOptions(**OPTIONS | BUILT_IN)).description.model
    raster = replace(model.raster, field_prior=PowerLawField())
    return model.with_piece(model.raster, raster)


def with_closures():
    raster = make_plan(bands(), ImagingOptions(**OPTIONS)).description.model.raster
    sky = Screen(replace(raster, mean=ExponentialDisk(), field_prior=LogisticField())) + Double()
    priors = {"screen_uas": Call("gamma", [20, 0.7])}
    return Model(sky, [FluxScale(), Efficiency()], [Closures(), StudentNoise()], priors)


def all_the_work(posterior, position, momentum, noise, fitted, frame):
    chart, metric, _ = fitted
    density = with_gradient(partial(charted_density, posterior))
    point = to_point(posterior, position, chart, frame)
    start = Phase(point, momentum, momentum, position[:, 0])
    return (
        leapfrog(lambda at: density(at, chart, frame), metric, start, 1e-3 + 0 * point[:, :1]),
        curvature._probe(posterior, point, frame, noise, chart),
        posterior.stored(position),
    )


@needs_compiler
@pytest.mark.parametrize(("precision", "tolerance"), [("float64", 1e-9), ("float32", 1e-3)])
@pytest.mark.parametrize("model", [with_gains, with_closures])
def test_a_leapfrog_step_the_probes_and_a_draw(model, precision, tolerance, monkeypatch):
    monkeypatch.setattr(geometry, "CLEAR_DEPARTURE", 0)
    backend, random = Backend(precision=precision), np.random.default_rng(0)
    posterior = build_posterior(bands(), None, model(), backend)
    position = random_positions(posterior, 0, chains=2)
    fitted = geometry.fit_geometry(posterior, position, random, probes=16)
    momentum, noise = (
        random.normal(size=(2, n)) for n in (posterior.size, posterior.residual_count)
    )
    given = backend.put((position, momentum, noise, fitted, np.array([[0, 0], [1, -2]])))
    work = partial(all_the_work, posterior)
    found, expected = (arrays_in(run(work)(*given)) for run in (emulated, recorded))
    for number, (each, truth) in enumerate(zip(found, expected, strict=True)):
        assert each.dtype == truth.dtype == precision, number
        size = np.abs(truth).max()
        assert np.isfinite(size), number
        np.testing.assert_allclose(each, truth, rtol=0, atol=tolerance * size, err_msg=str(number))
