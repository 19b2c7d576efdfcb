"""Results of models with a user's pieces: a sky around the raster, and a Jones term."""

import csv
from dataclasses import replace

import numpy as np
import pytest
from array_api_compat import array_namespace

import chibi_fn as cf
from chibi_fn.analysis.fit.gains import draw_fit
from chibi_fn.images.grid import MAS
from scenes.jets import observed, visibilities

KNOTS = [[0.2, 0.0, 0.7, 1.0], [-0.5, 0.3, 0.7, 0.5]]
FREQUENCIES, SIGMA, LOSS = (8e9, 10e9), 0.02, 0.5


def scattering(rows):
    return np.exp(-3.56 * (0.5 * MAS * (8e9 / rows.frequency) ** 2 * rows.baseline_length) ** 2)


def is_lossy(first, second, stations):
    """Two baselines, so that no station's gain can stand in for the loss."""
    ends = np.array(stations)[[first, second]]
    return np.isin(ends, ["KP", "LA"]).all(axis=0) | np.isin(ends, ["FD", "OV"]).all(axis=0)


class Scattered(cf.Sky):
    behind: cf.Sky

    def __call__(self, values, rows):
        return self.behind(values, rows) * scattering(rows)


class Decorrelation(cf.Instrument):
    def scalars(self, rows):
        return [cf.Scalar("coherence", cf.Prior.log_normal(0.6, 0.3))]

    def __call__(self, values, rows, visibility):
        log = array_namespace(values["coherence"]).log(values["coherence"][:, :1])
        return visibility * array_namespace(log).exp(
            log * (1.0 * is_lossy(*rows.ends, rows.stations))
        )


def true_sky(band):
    return visibilities(KNOTS, band) * scattering(band)


def band_at(frequency, *, has_loss, has_gains):
    """The higher band lacks the first station, so it numbers the others differently."""
    band = observed(KNOTS, frequency, 0, scans=3, sigma=SIGMA, longest=2.2e8)
    band = cf.select(band, exclude_stations=["BR"] * (frequency > FREQUENCIES[0]))
    random, scan = np.random.default_rng(round(frequency)), np.unique(band.time, False, True)[1]
    gains = np.exp(has_gains * random.normal(size=(3, len(band.stations), 2)) @ [0.1, 3j])
    loss = LOSS ** (has_loss * is_lossy(band.station1, band.station2, band.stations))
    noise = SIGMA * random.normal(size=(len(band), 2)) @ [1, 1j]
    return replace(band, visibility=true_sky(band) * loss * band.row_gains(gains, scan) + noise)


MODELS = {
    "gains": ([Decorrelation(), cf.StationGains(0.1)], cf.GaussianNoise()),
    "closures": ([Decorrelation()], cf.Closures()),
    "no instrument": ([], cf.GaussianNoise()),
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory, client):
    folder, found = tmp_path_factory.mktemp("own"), {}
    raster = cf.Raster(cf.Grid.square(12, 4.8 * MAS), 8e9, 1.5, cf.GaussianMean(2 * MAS))
    how = {"chains": 1, "warmup": 24, "draws": 16, "progress": False}
    for name, (instrument, likelihood) in MODELS.items():
        model = cf.Model(Scattered(raster), instrument, likelihood)
        errors = {"has_loss": bool(instrument), "has_gains": not model.is_calibrated}
        bands = [band_at(each, **errors) for each in FREQUENCIES]
        found[name] = cf.sample(model, bands, folder / f"{name}.zarr", scheduler=client, **how)
    return found


@pytest.mark.parametrize("name", MODELS)
def test_residuals_and_checks_are_those_that_the_sampler_had(runs, name):
    run, checks = runs[name].run, cf.check_fit(runs[name])
    stored = run.read_all("sample_stats/reduced_chi2")
    found = [np.nanmean(np.abs(draw_fit(run, n).residuals) ** 2) / 2 for n in range(2)]
    # Closures leave the gains to be fitted again, which gives the same χ² only on average.
    tolerance = 0.2 if name == "closures" else 2e-3
    assert found == pytest.approx(stored[0, -1], rel=tolerance)
    tallied = [tally.reduced_chi2.item() for tally in checks.tallies["band"].values()]
    assert tallied == pytest.approx(stored.mean(axis=(0, 1)), rel=tolerance)
    assert checks.passed
    assert not runs[name].summary.warnings


@pytest.mark.parametrize("name", MODELS)
def test_self_calibrated_data_keep_the_screen_and_lose_the_instrument(runs, name):
    for band in cf.self_calibrated(runs[name]):
        true, found = np.abs(true_sky(band)), np.abs(band.visibility)
        # The bands' flux ratio is all but free.
        assert found / np.median(found / true) == pytest.approx(true, abs=0.15)


def test_the_gain_table_needs_no_flux_scale(runs, tmp_path):
    cf.export(runs["gains"], tmp_path / "out")
    with (tmp_path / "out" / "gains.csv").open() as table:
        assert {float(row["flux_scale"]) for row in csv.DictReader(table)} == {1.0}


def test_the_report_shows_the_fit_and_the_users_parameter(runs, tmp_path):
    cf.report(runs["closures"], tmp_path / "report.html", progress=False)
    page = (tmp_path / "report.html").read_text()
    assert "Residuals at 10 GHz" in page
    assert "Trace of coherence" in page
    assert "WARNING" not in page
