"""Each example's quick mode. Its chains are short, so only gross facts are asserted."""

import json

import numpy as np
import pytest

import chibi_fn
from examples import (
    bhex,
    blur_bias,
    eht,
    gaussian,
    mojave_1458,
    ngeht,
    oj287,
    rex_bias,
    super_resolution,
    vida_recovery,
)
from examples.common.experiment import main


@pytest.fixture
def quick(tmp_path, client, capsys):
    """Run an example as its command does, and give each claim's figures from its JSON."""

    def run(example, *arguments):
        given = [tmp_path, "--quick", "--keep", tmp_path, *arguments]
        name = main(example.study, [*map(str, given)], scheduler=client, progress=False).name
        record = json.loads((tmp_path / f"{name}.json").read_text())
        assert 5_000 < (tmp_path / f"{name}.png").stat().st_size < 100_000
        unconverged = sum(not each["converged"] for each in record["runs"].values())
        assert capsys.readouterr().out.count("NOT CONVERGED") == unconverged
        assert all(max(each["reduced_chi2"]) < 1.5 for each in record["runs"].values())
        return {key: claim["figures"] for key, claim in record["claims"].items()}

    return run


def test_the_papers_gaussian_has_its_spectral_index(quick, tmp_path):
    found = quick(gaussian, "--joint-only")
    for case in "no gains", "gains":
        assert found[f"{case}: truth"]["least_nxcorr"] > 0.99
        maps = chibi_fn.posterior_maps(
            tmp_path / f"gaussian_{case}_joint_quick.zarr".replace(" ", "_")
        )
        signal = maps.intensity.mean > 0.1 * maps.intensity.mean.max()
        mean, deviation = maps.spectral.mean[0][signal], maps.spectral.deviation[0][signal]
        assert maps.summary.reduced_chi2 == pytest.approx([1, 1], abs=0.25)
        assert np.all(np.abs(mean - gaussian.ALPHA) < deviation)
        assert mean.mean() == pytest.approx(gaussian.ALPHA, abs=0.15)
        assert deviation.mean() < 0.6


@pytest.mark.parametrize("example", [bhex, ngeht], ids=["bhex", "ngeht"])
def test_joint_imaging_gives_the_ring_and_jets_spectral_index(quick, example):
    found = quick(example, "--joint-only")
    assert found["image"]["joint_rms_error"] < 0.4
    assert found["alpha"]["joint_rms_error"] < 0.25
    assert found["jet coverage"]["alpha_95"] > 0.5  # The range of 8 draws should hold 7/9.


def test_the_eht_needs_230_ghz_to_image_345(quick):
    found = quick(eht)
    for claim in "image", "alpha":
        assert found[claim]["joint_rms_error"] < min(0.25, found[claim]["separate_rms_error"] / 2)


def test_oj287_has_an_inverted_core_and_a_steeper_jet(quick, real_data):
    found = quick(oj287, "--data", real_data)
    assert found["spectra"]["core"] == pytest.approx(0.75, abs=0.3)
    assert found["spectra"]["difference"] > 0.5
    assert min(found["images"].values()) > 0.99


def test_1458_has_a_flat_core_and_a_steeper_jet(quick, real_data):
    found = quick(mojave_1458, "--joint-only", "--data", real_data)
    assert found["spectra"]["core"] == pytest.approx(0, abs=0.4)
    assert found["spectra"]["difference"] > 0


def test_0506_is_like_its_clean_components_through_the_beam(quick, real_data):
    assert quick(super_resolution, "--data", real_data)["scale"]["nxcorr_at_one_beam"] > 0.98


def test_vida_finds_the_sizes_of_the_papers_sources(quick):
    found = quick(vida_recovery)
    for method in "VIDA", "REx":
        assert found[f"Ring 150°, {method}"]["diameter_uas"] == pytest.approx(43.1, abs=1.5)
        assert found[f"Ring 150°, {method}"]["slash_angle_deg"] == pytest.approx(150, abs=20)
    assert found["Disk, VIDA"]["diameter_uas"] == pytest.approx(69.45, rel=0.1)
    assert found["Double, VIDA"]["gaussian2_separation_uas"] == pytest.approx(32.3, abs=1.5)


def test_blur_shrinks_a_ring(quick):
    found = quick(blur_bias)
    assert found["VIDA"]["diameter_at_10"] == pytest.approx(43.12, abs=0.01)
    assert found["REx"]["diameter_at_10"] == pytest.approx(43.18, abs=0.05)


def test_noise_in_the_radius_misleads_rex_alone(quick):
    found = quick(rex_bias)
    assert found["REx"]["of_a_circle"] == pytest.approx(found["REx"]["predicted"], abs=0.005)
    assert found["REx"]["of_a_circle"] > 0.07
    assert found["VIDA"]["largest_miss"] < 0.01


def test_an_example_without_its_files_says_which(quick, capsys):
    with pytest.raises(SystemExit, match="1"):
        quick(oj287)
    assert "--data a folder that holds oj287/" in capsys.readouterr().err
