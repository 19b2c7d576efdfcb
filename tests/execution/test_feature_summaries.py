"""Only rows that are `ok` enter a summary or a figure, which says what it leaves out."""

import json

import numpy as np
import pytest

from chibi_fn import (
    fit_images,
    plot_distributions,
    render,
    summarise_features,
    write_stack,
)
from chibi_fn.execution import ensemble
from chibi_fn.images.grid import UAS
from chibi_fn.io.places import Place
from scenes.vida_cases import GRID, RING

DIAMETERS = np.array([40.0, 41, 42])
RINGS = render(RING, {"diameter": DIAMETERS * UAS, "width": 10 * UAS, "flux_fraction": 0.9}, GRID)
DISK = 1.0 * (np.hypot(GRID.x, GRID.y[:, None]) < 24 * UAS)
NO_DEPRESSION = "wrong template: the ring encloses no central depression"


@pytest.fixture
def mixed(tmp_path):
    write_stack(path := tmp_path / "mixed.zarr", np.array([DISK, *RINGS]), GRID)
    return path


@pytest.mark.parametrize(
    ("command", "status", "exit_code"),
    [("fit", NO_DEPRESSION, 0), ("rex", "failed: no ring was found", 3)],
)
def test_a_stray_image_does_not_move_the_summary(chibi, mixed, command, status, exit_code):
    result = chibi(command, mixed, "--out", mixed.with_suffix(".csv"), "--json")
    summary = json.loads(result.stdout)
    diameter = summary["features"]["diameter_uas"]
    assert (diameter["mean"], diameter["std"]) == pytest.approx((41, 1), abs=0.02)
    assert (summary["summarised"], summary["left_out"]) == (3, {status: 1})
    assert result.exit_code == exit_code


def test_a_row_on_a_bound_is_left_out_of_the_summary_and_the_figure(mixed):
    features = fit_images(mixed, bound={"diameter": ("5uas", "41.5uas")})
    assert summarise_features(features)["features"]["diameter_uas"]["mean"] == pytest.approx(40.5)
    figure = plot_distributions(features)
    assert figure.get_suptitle().startswith("2 of 4 images. Left out: 1 (wrong template")
    assert "on a bound: diameter" in figure.get_suptitle().replace("\n", " ")
    assert sum(bar.get_height() for bar in figure.axes[1].containers[0]) == 2


def test_with_no_ok_row_the_command_says_so(chibi, tmp_path):
    write_stack(path := tmp_path / "disk.zarr", DISK[None], GRID)
    result = chibi("fit", path, "--out", tmp_path / "t.csv", "--figures", tmp_path / "figures")
    nothing = "0 of 1 images: there is nothing to summarise."
    assert (result.exit_code, result.stdout) == (3, f"{nothing} Left out: 1 ({NO_DEPRESSION}).\n")
    assert {each.stem for each in (tmp_path / "figures").iterdir()} == {"distributions", "left_out"}


def test_chunks_kept_under_other_rules_are_measured_again(mixed, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(ensemble, "_RULES", 1)
        patch.setattr("chibi_fn.vida.features.objections", lambda images, *_: [""] * len(images))
        patch.setattr(Place, "publish", interrupt)
        with pytest.raises(KeyboardInterrupt):
            fit_images(mixed, out := mixed.with_suffix(".csv"))
    assert fit_images(mixed, out).table["status"].values[0] == NO_DEPRESSION
