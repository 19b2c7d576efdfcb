"""What every piece of the model owes: derivatives, batch axes, back ends, storing and resuming."""

import shutil
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from chibi_fn import GaussianMean, Grid, Model, Raster, StationGains, open_run, write_image
from chibi_fn.backend import Backend, accelerate, control, jvp, to_host, vjp
from chibi_fn.execution import segment
from chibi_fn.images.grid import UAS
from chibi_fn.inference import chain, parametric, start, transition
from chibi_fn.io.places import Place
from chibi_fn.io.run.layout import create_run
from chibi_fn.model.posterior import build_posterior
from chibi_fn.planning.options import ImagingOptions
from chibi_fn.planning.plan import make_plan, plan_with
from scenes.heavy_tails import LogisticField, StudentNoise
from scenes.problems import assert_gradient_matches, blocks_of, random_positions
from scenes.runs import CHUNK, OPTIONS, advance, draws_of, observation
from tests.conftest import installed_backend
from tests.own_pieces import Double, Efficiency, ExponentialDisk, PowerLawField, Screen

FITS = "a picture"
PIECES = {
    "total flux": {"total_flux": {"200GHz": "1+-0.05", "300GHz": (1.1, "3%")}},
    "large scale": {
        "large_scale": "150uas",
        "total_flux": {"240GHz": "1.5+-0.1"},
        "prior": {"large_scale_fwhm": "log-normal:0.15mas,0.2"},
    },
    "self-absorbed": {"law": "self-absorbed:turnover=250GHz", "alpha_scale_prior": 1.0},
    "black body": {"law": "modified-black-body", "gains": False},
    "lines": {"law": "lines:235GHz,205GHz,fwhm=20000km/s"},
    "template": {"template": "ring", "bound": {"diameter": ("20uas", "60uas")}},
    "FITS mean image": {"mean_image": FITS},
    "moving image": {
        "template": "image+round-gaussian",
        "mean_image": FITS,
        "bound": {"x": "-20uas:30uas"},
    },
    "templates alone": {
        "template": "slashed-ring+gaussian+constant",
        "raster": False,
        "bound": {"constant_flux_fraction": "0:0.2"},
        "fix": {"width": "20uas"},
    },
    "priors": {"prior": {"sigma": "log-normal:0.5,0.3", "floor": "normal:0.2,0.1"}},
    "fitted noise": {"noise": None, "centring": "centroid", "gain_prior": {"C": 0.5}},
    "the paper's": {"preset": "paper"},
    "pin": {"centring": "pin", "total_flux": {"300GHz": "1.1+-3%"}},
    "closures": {"closures": True, "noise": 0.015},
    "shared gains": {"phase_transfer": True, "phase_drift": "60deg", "gain_timescale": "2h"},
    "a user's own": {
        "law": "cut-off:500GHz,index=-0.3",
        "template": "plummer:power=3",
        "prior": {"flux": "gamma:20,50mJy"},
    },
}
RASTER = Raster(Grid.square(8, 100 * UAS), 240e9, 1.0, GaussianMean(40 * UAS), flux_prior=0.2)
COMPOSED = {
    "screen": Model(Screen(RASTER), StationGains()),
    "Gaussian field": Model(replace(RASTER, field_prior=PowerLawField())),
    "logistic field": Model(replace(RASTER, field_prior=LogisticField()), StationGains()),
    "Student noise": Model(RASTER, StationGains(), StudentNoise()),
    "Jones term": Model(RASTER, Efficiency()),
    "mean image": Model(replace(RASTER, mean=ExponentialDisk())),
    "no raster": Model(Double(), StationGains()),
}


def plan_of(name, folder):
    """Made as a user would: from options, or from a model of their own."""
    bands = [observation(frequency) for frequency in (200e9, 240e9, 300e9)]
    if name in COMPOSED:
        return plan_with(COMPOSED[name], bands, ImagingOptions(chains=1, warmup=20, draws=6))
    options = OPTIONS | {"chains": 1, "draws": 6, "noise": 0.1} | PIECES[name]
    if "mean_image" in options:
        options["mean_image"] = folder / "mean.fits"
        pixels = np.random.default_rng(0).random((12, 12))
        write_image(options["mean_image"], pixels, Grid.square(12, 90 * UAS))
    return make_plan(bands, ImagingOptions(**options))


@pytest.fixture(scope="module", params=[*PIECES, *COMPOSED])
def piece(request, tmp_path_factory):
    plan = plan_of(request.param, tmp_path_factory.mktemp("image"))
    sampler = replace(plan.description.sampler, chunk=CHUNK)
    plan = plan._replace(description=replace(plan.description, sampler=sampler))

    def on(backend):
        return build_posterior(plan.bands, plan.segments, plan.description.model, backend)

    posterior = on(Backend())
    positions = random_positions(posterior, 0, chains=3)
    return SimpleNamespace(plan=plan, on=on, posterior=posterior, positions=positions)


def test_the_gradient_matches_finite_differences(piece):
    posterior, positions = piece.posterior, piece.positions
    assert_gradient_matches(posterior, positions, blocks_of(posterior))
    np.testing.assert_allclose(posterior.log_density(positions), posterior(positions)[0])


def test_the_residuals_jacobian_is_the_same_from_both_sides(piece):
    posterior, at, random = piece.posterior, piece.positions, np.random.default_rng(0)
    residual = control.recorded(lambda each: posterior.residual(posterior.split(each)))
    along, of = random.normal(size=at.shape), random.normal(size=residual(at).shape)
    pushed, rise = (
        jvp(residual, at, along),
        residual(at + 1e-6 * along) - residual(at - 1e-6 * along),
    )
    np.testing.assert_allclose(pushed, rise / 2e-6, rtol=1e-5, atol=1e-7 * np.abs(pushed).max())
    np.testing.assert_allclose(np.vecdot(pushed, of), np.vecdot(vjp(residual, at, of), along))


def test_batches_and_back_ends_agree(piece, backend, monkeypatch):
    monkeypatch.setattr(control, "_UNRECORDABLE", ())  # A GPU could not run it as it is.
    placed, posterior = backend.asarray(piece.positions), piece.on(backend)
    both = accelerate(lambda each: (posterior(each), posterior.stored(each)), placed)
    (values, gradients), stored = to_host(both(placed))
    for row, position in enumerate(piece.positions[:, None]):
        value, gradient = piece.posterior(position)
        assert values[row] == pytest.approx(value[0])
        np.testing.assert_allclose(gradients[row], gradient[0], rtol=1e-6, atol=1e-6)
        for path, alone in piece.posterior.stored(position).items():
            np.testing.assert_allclose(stored[path][row], alone[0], 1e-7, 1e-10, err_msg=path)


def test_jax_can_trace_it(piece):
    """Compiling would take seconds for each piece."""
    backend = installed_backend("jax")
    import jax

    _, gradient = jax.eval_shape(piece.on(backend).__call__, backend.asarray(piece.positions))
    assert (gradient.shape, gradient.dtype) == (piece.positions.shape, np.float64)


def test_jax_gives_the_same_values_for_a_users_pieces():
    backend, sky = installed_backend("jax"), Screen(replace(RASTER, field_prior=LogisticField()))
    model = Model(sky + Double(), Efficiency(), StudentNoise())
    posterior = build_posterior([observation(200e9), observation(300e9)], None, model, backend)
    placed = backend.asarray(positions := random_positions(posterior, 0, chains=3))
    found = to_host(accelerate(posterior, placed)(placed))
    for each, expected in zip(found, posterior.on_host(positions), strict=True):
        np.testing.assert_allclose(each, expected, rtol=1e-9, atol=1e-9)


def test_single_precision_stays_single_and_close(piece):
    single = Backend(precision="float32")
    value, gradient = piece.on(single)(single.asarray(piece.positions))
    assert value.dtype == gradient.dtype == np.float32
    exact = piece.posterior(piece.positions)[1]
    np.testing.assert_allclose(gradient, exact, rtol=1e-3, atol=1e-4 * np.abs(exact).max())


def first_stage_only(problem, positions, *others):
    return start.optimise_stage(problem, None, *others) if positions is None else positions


@pytest.fixture
def hasty(monkeypatch):
    """A short start and short trajectories, which are over before recording them would pay."""
    monkeypatch.setattr(chain, "optimise_stage", first_stage_only)
    for module in start, parametric:
        monkeypatch.setattr(module, "EVALUATIONS", 10)
    monkeypatch.setattr(start, "RIVALS", (2, 1))
    monkeypatch.setattr(parametric, "ROUNDS", ((2, 0.0),))
    for name in "DOUBLINGS", "MAX_STRIDE":
        monkeypatch.setattr(transition, name, 1)
    monkeypatch.setattr(chain, "_STEP_LIMITS", (1e-6, 0.03))  # So short a warm-up overshoots.
    monkeypatch.setattr(control, "Recording", Mock(side_effect=control.TooLarge))


def test_it_is_stored_and_resumed(piece, hasty, tmp_path, monkeypatch):
    create_run(Place.of(stopped := tmp_path / "stopped.zarr"), *piece.plan)
    run = open_run(stopped)
    assert run.model == piece.plan.description.model
    again = build_posterior(*run.given, run.model, Backend())
    np.testing.assert_array_equal(again(piece.positions)[1], piece.posterior(piece.positions)[1])

    advance(stopped, 0)
    advance(whole := shutil.copytree(stopped, tmp_path / "whole.zarr"), 0, seconds=np.inf)
    # A checkpoint in the middle of the draws, and a worker that knows only the store.
    with monkeypatch.context() as patch:
        patch.setattr(type(run), "last_step", run.first_draw + 4)
        advance(stopped, 0, seconds=np.inf)
    segment._idle.cache_clear()
    advance(stopped, 0, seconds=np.inf)
    assert open_run(stopped).draws_done == 6
    assert draws_of(stopped) == draws_of(whole)
    assert np.ptp(open_run(whole).free_scalars(), axis=1).all()
