"""One short run is sampled. The others are copies whose draws are replaced by known skies."""

import math
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from chibi_fn import image, open_results, open_run, write_uvfits
from chibi_fn.data.selection import select
from chibi_fn.images.grid import MAS, Grid
from chibi_fn.io.run.writer import write_draws
from chibi_fn.model.instrument.gain_layout import gain_sites
from chibi_fn.simulate import Schedule, coverage, observe

FREQUENCIES = 8e9, 16e9
GRID = Grid(16, 12, 0.4 * MAS, 0.4 * MAS)
CHAINS, DRAWS = 2, 6
SOURCE = "<script>$x^$</script>"
# East and north in mas, Jy at 8 GHz and spectral index: a core, and a jet to the south-west.
KNOTS = (1.0, 0.6, 1.0, 0.5), (-1.0, -0.6, 0.25, -1.0)


def knots():
    x, y = GRID.x / MAS, GRID.y[:, None] / MAS
    shapes = [np.exp(-((x - east) ** 2 + (y - north) ** 2) / 0.18) for east, north, *_ in KNOTS]
    core, jet = (knot[2] * shape / shape.sum() for knot, shape in zip(KNOTS, shapes, strict=True))
    return core + jet + 1e-9, np.where(core > jet, KNOTS[0][3], KNOTS[1][3])


def observed(frequency):
    schedule = Schedule(duration=4 * 3600.0, scan_length=60.0, scan_every=3600.0)
    empty = coverage("VLBA", frequency, target="OJ287", schedule=schedule)
    empty = select(empty, exclude_stations=empty.stations[5:])
    names = (*empty.stations[:-1], "Z$^$<b>")
    empty = replace(empty, sigma=np.full(len(empty), 0.05), source=SOURCE, stations=names)
    intensity, alpha = knots()
    sky = intensity * (frequency / FREQUENCIES[0]) ** alpha
    return observe(empty, sky, GRID, seed=1, noise=False)


@pytest.fixture(scope="session")
def sampled(tmp_path_factory, client):
    """Its data have no noise and gains of one."""
    folder = tmp_path_factory.mktemp("results")
    files = [folder / f"{frequency / 1e9:g} GHz.uvfits" for frequency in FREQUENCIES]
    for path, frequency in zip(files, FREQUENCIES, strict=True):
        write_uvfits(path, observed(frequency))
    sky = {"fov": "6.4mas,4.8mas", "pixels": (16, 12), "noise": 0.05, "gain_prior": {"BR": 0.3}}
    sampler = {"chains": CHAINS, "warmup": 20, "draws": DRAWS, "seed": 3}
    sky["centring"] = "core"  # A pinned run has no centring to test.
    image(files, folder / "run.zarr", **sky, **sampler, scheduler=client, progress=False)
    return folder / "run.zarr"


@pytest.fixture(scope="session")
def rewritten(sampled, tmp_path_factory):
    """A copy of the sampled run, with the given arrays of its posterior replaced."""

    def rewrite(**arrays):
        path = shutil.copytree(sampled, tmp_path_factory.mktemp("copy") / "run.zarr")
        draws = {f"posterior/{name}": values for name, values in arrays.items()}
        write_draws(open_run(path), range(CHAINS), 0, draws)
        return path

    return rewrite


def station_uv(run):
    """Of each gain: its baseline to the first station of its segment."""
    bands, sites = run.observed[0], gain_sites(run.rows)
    baselines = np.concatenate([np.column_stack([band.u, band.v]) for band in bands])
    uv = np.zeros((len(sites.gain_set), 2))
    from_first = sites.station[sites.of_row[0]] == bands[0].stations[0]
    uv[sites.of_row[1, from_first]] = -baselines[from_first]
    return uv


@pytest.fixture(scope="session")
def known(sampled, rewritten):
    """The true sky, scaled and moved by whole pixels in each draw, with phases to match."""
    (intensity, alpha), uv = knots(), station_uv(open_run(sampled))
    steps = np.array([(0, 0), (1, 0), (0, -1), (0, 0), (-1, 1), (0, 0)] * CHAINS)
    scale = 1 + 0.02 * np.resize([1, -1], len(steps))
    tilt = 0.05 * np.resize([1, 1, -1, -1], len(steps))
    # On empty sky the spectral index is left to wander, as under its prior.
    wander = np.where(intensity < 1e-5, 20, 1)
    arrays = {
        "intensity": [k * np.roll(intensity, s, (1, 0)) for s, k in zip(steps, scale, strict=True)],
        "alpha": [
            [np.roll(alpha + t * wander, s, (1, 0))] for s, t in zip(steps, tilt, strict=True)
        ],
        "gain_phase": np.angle(np.exp(-1j * math.tau * GRID.dx * steps @ uv.T)),
        "gain_amplitude": np.full((len(steps), len(uv)), 0.8),
        "flux_scale": np.full((len(steps), 2), 1 / 0.8**2),
    }
    shaped = {n: np.reshape(v, (CHAINS, DRAWS, *np.shape(v)[1:])) for n, v in arrays.items()}
    path = rewritten(**shaped)
    return SimpleNamespace(
        path=path,
        results=open_results(path),
        grid=GRID,
        intensity=intensity,
        alpha=alpha,
        scale=scale,
        tilt=tilt,
        source=SOURCE,
    )
