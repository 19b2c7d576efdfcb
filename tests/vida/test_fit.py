import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

from chibi_fn.backend import map_arrays, namespace, to_host
from chibi_fn.backend.rows import solve_positive
from chibi_fn.images.catalogue import SHAPES, named_template
from chibi_fn.images.grid import FWHM_PER_SIGMA, MAS, UAS, Grid
from chibi_fn.images.resample import blur
from chibi_fn.images.shape import Shape, length
from chibi_fn.images.shapes import image_shape
from chibi_fn.images.template import Template, render
from chibi_fn.io.fits_image import read_image
from chibi_fn.vida.descent import descend
from chibi_fn.vida.divergences import bhattacharyya, named_divergence
from chibi_fn.vida.features import TemplateFit
from chibi_fn.vida.fit import fit_template
from chibi_fn.vida.objective import Objective
from chibi_fn.vida.search import full_problem
from chibi_fn.vida.target import divergence_between
from scenes import vida_cases
from tests.conftest import installed_backend
from tests.images.template_cases import CASES, GRID, as_vector

RING = named_template("ring")
FLOOR = {"flux_fraction": 0.8, "constant_flux_fraction": 0.2}
TRUTH = CASES["general-ring"] | FLOOR
IMAGE = render(RING, TRUTH, GRID)
LUMPY = IMAGE * np.random.default_rng(0).lognormal(0, 0.3, GRID.shape)


def fitted(image, template=RING, grid=GRID):
    fit = fit_template(image[None], grid, template)
    assert fit.converged.all()
    return dict(zip(template.names, fit.vector[0], strict=True))


def row(image, grid, template="ring"):
    template = named_template(template) if isinstance(template, str) else template
    fit = TemplateFit(template, bhattacharyya)
    status, values = fit(image[None], grid)
    return {"status": status[0]} | {c.name: v for c, v in zip(fit.columns, values[0], strict=True)}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("floor", ["", "+constant"])
def test_each_template_is_recovered_from_its_own_image(name, floor):
    template = named_template(name + floor)
    truth = CASES[name] | (FLOOR if floor else {"flux_fraction": 1.0})
    assert fitted(render(template, truth, GRID), template) == pytest.approx(truth, abs=1e-4)


@given(
    st.fixed_dictionaries(
        {
            "diameter": st.floats(20, 60),
            "width": st.floats(4, 14),
            "ellipticity": st.floats(0, 0.5),
            "ellipticity_angle": st.floats(0, np.pi),
            "slash": st.floats(0, 0.95),
            "slash_angle": st.floats(0, 2 * np.pi),
            "x": st.floats(-10, 15),
            "y": st.floats(-15, 10),
            "flux_fraction": st.floats(0.3, 1),
        }
    )
)
def test_any_ring_is_recovered(truth):
    image = render(RING, truth, GRID)
    found = row(image, GRID)
    assert found["status"] == "ok"
    assert found["divergence"] < 1e-6
    assert found["diameter_uas"] * UAS == pytest.approx(truth["diameter"], rel=1e-3)
    assert 0 <= found["ellipticity_angle_deg"] < 180
    assert 0 <= found["slash_angle_deg"] < 360


@settings(max_examples=8)
@given(st.floats(-12, 3), st.floats(-1e3, 1e3), st.floats(-1e3, 1e3), st.floats(-20, 20))
def test_a_fit_follows_a_shift_and_a_change_of_scale(log_scale, east, north, log_flux):
    scale, expected = 10**log_scale, fitted(LUMPY)
    sizes = (scale * each for each in (GRID.dx, GRID.dy, GRID.x0 + east, GRID.y0 + north))
    found = fitted(LUMPY * 10**log_flux, grid=Grid(GRID.nx, GRID.ny, *sizes))
    found |= {name: found[name] / scale for name in ("diameter", "width")}
    found |= {"x": found["x"] / scale - east, "y": found["y"] / scale - north}
    assert found == pytest.approx(expected, abs=1e-3)


def test_a_fit_follows_a_mirror_and_a_quarter_turn():
    base = fitted(LUMPY)
    axis, slash = base["ellipticity_angle"], base["slash_angle"]
    mirrored = fitted(LUMPY[:, ::-1], grid=Grid(41, 47, GRID.dx, GRID.dy, -GRID.x0, GRID.y0))
    angles = {"ellipticity_angle": np.pi - axis, "slash_angle": 2 * np.pi - slash}
    assert mirrored == pytest.approx(base | angles | {"x": -base["x"]}, abs=1e-3)
    # North goes to east, and east to south.
    turned = fitted(LUMPY.T[::-1], grid=Grid(47, 41, GRID.dy, GRID.dx, GRID.y0, -GRID.x0))
    angles = {"ellipticity_angle": axis + np.pi / 2, "slash_angle": slash + np.pi / 2}
    assert turned == pytest.approx(base | angles | {"x": base["y"], "y": -base["x"]}, abs=1e-3)


def test_a_small_ring_in_a_wide_noisy_field_and_a_large_disk():
    wide = Grid.square(256, 512 * UAS)
    values = {"diameter": 24 * UAS, "width": 6 * UAS, "x": -170 * UAS, "y": 90 * UAS}
    ring = render(SHAPES["general-ring"], values, wide)
    noisy = ring + np.random.default_rng(0).normal(0, 0.02, wide.shape)
    assert row(noisy, wide)["diameter_uas"] == pytest.approx(24, abs=0.1)
    coarse = Grid.square(64, 1000 * MAS)
    disk = render(SHAPES["disk"], {"radius": 180 * MAS, "width": 40 * MAS}, coarse)
    assert row(disk, coarse, "disk+constant")["diameter_uas"] == pytest.approx(400_000)


def test_a_bright_knot_does_not_hide_a_wide_faint_ring():
    grid, ring = Grid.square(64, 128.0), {"diameter": 100.0, "width": 15.0, "flux_fraction": 0.9}
    knot = render(named_template("gaussian"), {"fwhm": 5.0, "x": -13.0, "y": 30.0}, grid)
    found = fitted(render(RING, ring, grid) + 0.18 * knot, grid=grid)
    assert found["diameter"] == pytest.approx(100, abs=2)


def test_noisy_rings_with_a_stray_blob_reach_the_truth():
    images, truth = vida_cases.noisy_rings(200)
    fit = fit_template(images, vida_cases.GRID, RING)
    assert np.mean(fit.divergence <= divergence_between(images, truth)) >= 0.995


@pytest.mark.parametrize("name", ["bhattacharyya", "kl", "renyi:2", "least-squares", "nxcorr"])
def test_scipy_finds_nothing_better(name):
    divergence = named_divergence(name)
    found = fit_template(LUMPY[None], GRID, RING, divergence).divergence[0]

    def relative(vector):
        model = render(RING, dict(zip(RING.names, vector, strict=False)), GRID)
        return divergence_between(LUMPY, model, divergence) / found

    best = minimize(relative, as_vector(RING, TRUTH)[:-1], method="BFGS")
    assert best.fun == pytest.approx(1, abs=1e-7)


def test_a_row_does_not_depend_on_its_batch():
    images, _ = vida_cases.noisy_rings(7)
    together = fit_template(images, vida_cases.GRID, RING)
    for index in 0, 3, 6:
        alone = fit_template(images[index : index + 1], vida_cases.GRID, RING)
        np.testing.assert_array_equal(alone.vector[0], together.vector[index])


def test_back_ends_agree(backend):
    fit = to_host(fit_template(backend.asarray(LUMPY[None]), GRID, RING))
    np.testing.assert_allclose(fit.vector[0], as_vector(RING, fitted(LUMPY)), atol=1e-6)


def test_the_descent_compiles_on_jax():
    inputs = full_problem(RING, LUMPY[None], GRID), as_vector(RING, TRUTH)[None, None]
    objective = Objective(RING, bhattacharyya)
    found = descend(objective, *installed_backend("jax").put(inputs), steps=30, tolerance=1e-10)
    expected = as_vector(RING, fitted(LUMPY))
    np.testing.assert_allclose(to_host(found.vector)[0, 0], expected, atol=1e-3)


def test_the_portable_solver_is_numpys(backend):
    factors = np.random.default_rng(0).normal(size=(3, 6, 9))
    system = factors @ factors.mT, factors[..., 0]
    found = to_host(solve_positive(*map_arrays(backend.asarray, system)))
    np.testing.assert_allclose(np.matvec(system[0], found), system[1])


def test_like_components_come_brightest_first():
    pair = {"gaussian1_x": 0.0, "gaussian2_x": 30.0, "gaussian2_y": -12.0}
    pair |= {"gaussian1_fwhm": 20.0, "gaussian2_fwhm": 15.0, "gaussian1_flux_fraction": 0.45}
    found = row(render(named_template("gaussian+gaussian"), pair, GRID), GRID, "double")
    assert found["status"] == "ok"
    assert found["gaussian1_flux_fraction"] == pytest.approx(0.55, abs=1e-4)
    assert found["gaussian1_fwhm_uas"] * UAS == pytest.approx(15, abs=1e-3)
    assert found["gaussian2_separation_uas"] * UAS == pytest.approx(np.hypot(30, 12), abs=1e-3)
    assert found["gaussian2_position_angle_deg"] == pytest.approx(291.8, abs=0.01)


@pytest.mark.parametrize("name", RING.names)
def test_any_parameter_can_be_fixed_or_bounded(name):
    wrong, column = 0.9 * TRUTH[name], RING.names.index(name)
    assert fitted(IMAGE, RING.fix(name, TRUTH[name])) == pytest.approx(TRUTH, abs=1e-4)
    fixed = fit_template(IMAGE[None], GRID, RING.fix(name, wrong))
    bounded = fit_template(IMAGE[None], GRID, RING.bound(name, *sorted([wrong, wrong / 2])))
    assert fixed.vector[0, column] == pytest.approx(wrong, rel=1e-14)
    assert not fixed.on_bound.any()
    np.testing.assert_allclose(bounded.vector, fixed.vector, atol=1e-3)
    assert np.flatnonzero(bounded.on_bound).tolist() == [column]


def test_the_direction_of_no_ellipticity_is_zero():
    found = row(IMAGE, GRID, RING.fix("ellipticity", 0))
    assert (found["status"], found["ellipticity"], found["ellipticity_angle_deg"]) == ("ok", 0, 0)


def test_trouble_shows_in_the_status():
    assert row(IMAGE, GRID, RING.bound("width", 1, 5))["status"] == "on a bound: width"
    assert not fit_template(LUMPY[None], GRID, RING, steps=1).converged.any()
    broken = Shape("broken", (length("size"),), lambda values, x, y: x * np.nan)
    assert row(IMAGE, GRID, Template.of(broken))["status"].startswith("failed")


def test_blank_pixels_are_left_out():
    holed = IMAGE.copy()
    holed[:18, :22] = np.nan
    found = fitted(holed)
    assert found | FLOOR == pytest.approx(TRUTH, abs=1e-4)


def test_a_users_shape_needs_no_derivatives():
    def lorentzian(values, x, y):
        return namespace(x).reciprocal(1 + 4 * (x**2 + y**2) / values["fwhm"] ** 2)

    template = Template.of(Shape("lorentzian", (length("fwhm"),), lorentzian)) + SHAPES["constant"]
    truth = CASES["round-gaussian"] | FLOOR
    assert fitted(render(template, truth, GRID), template) == pytest.approx(truth, abs=1e-4)


def test_an_image_template_finds_its_shift():
    template = Template.of(image_shape(render(SHAPES["spiral"], CASES["spiral"], GRID), GRID))
    truth = {"x": -11.2, "y": 7.7, "flux_fraction": 1.0}
    assert fitted(render(template, truth, GRID), template) == pytest.approx(truth, abs=1e-4)


def test_the_papers_blurred_sources():
    fine, grid = Grid.square(512, 128 * UAS), Grid.square(64, 128 * UAS)
    thin = {"diameter": 44 * UAS, "width": 0.6 * UAS, "slash": 0.46, "slash_angle": np.radians(150)}
    centred = Grid(512, 512, fine.dx, fine.dy, -fine.dx / 2, -fine.dy / 2)
    sharp = render(SHAPES["slashed-ring"], thin, centred)
    ring = row(blur(sharp, centred, 10 * UAS)[4::8, 4::8], grid, "slashed-ring")
    assert (ring["diameter_uas"], ring["width_uas"]) == pytest.approx((43.12, 10.10), abs=0.03)
    assert (ring["slash"], ring["slash_angle_deg"]) == pytest.approx((0.451, 150), abs=0.002)
    uniform = np.hypot(centred.x, centred.y[:, None]) < 35 * UAS
    disk = row(blur(uniform * 1.0, centred, 10 * UAS)[4::8, 4::8], grid, "disk")
    assert disk["diameter_uas"] == pytest.approx(69.45, abs=0.05)


def test_the_values_in_vida_jls_documentation(real_data):
    image = read_image(real_data / "images" / "example_image.fits")
    values = {"diameter": 40 * UAS, "width": 5 * FWHM_PER_SIGMA * UAS}
    angle = np.pi / 2 - 0.78
    general = {"ellipticity": 0.2, "slash": 0.5, "ellipticity_angle": angle, "slash_angle": angle}
    plain = render(SHAPES["gaussian-ring"], values, image.grid)
    models = [plain, render(SHAPES["general-ring"], values | general, image.grid), plain + 0.1]
    expected = [0.28505178864749875, 0.29225857432572394, 0.1711974479780935]
    assert divergence_between(image.pixels, np.array(models)) == pytest.approx(expected, abs=1e-12)
    best = row(image.pixels, image.grid, "gaussian-ring+constant")
    assert best["divergence"] == pytest.approx(0.05546046132, abs=1e-9)
    found = [best[f"{name}_uas"] for name in ("diameter", "width", "x", "y")]
    expected = [2 * 18.708516, 3.508790 * FWHM_PER_SIGMA, -5.883094, -2.763042]
    assert found == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "diameter", "width", "slash", "direction", "divergence"),
    [
        ("example_image", 38.35, 7.70, 0.588, 45.0, 0.0233896),
        ("m87_096_ehtim", 39.43, 16.91, 0.53, 156.9, 0.016937),
        ("m87_101_ehtim", 41.35, 15.48, 0.47, 169.9, 0.016658),
        ("m87_101_smili", 42.69, 13.58, 0.50, 163.4, 0.034222),
    ],
)
def test_real_rings_match_scipy(real_data, name, diameter, width, slash, direction, divergence):
    image = read_image(real_data / "images" / f"{name}.fits")
    found = row(image.pixels, image.grid)
    assert found["divergence"] == pytest.approx(divergence, abs=1e-6)
    sizes = found["diameter_uas"], found["width_uas"], found["slash"]
    assert sizes == pytest.approx((diameter, width, slash), abs=0.006)
    assert found["slash_angle_deg"] == pytest.approx(direction, abs=0.06)
