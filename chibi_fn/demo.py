"""`demo`: a simulated core and jet at two bands, imaged with unknown gains."""

import math
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from chibi_fn.analysis.comparison import alignment_offset
from chibi_fn.analysis.maps.centring import sharp_shift
from chibi_fn.analysis.verdict.summary import Summary
from chibi_fn.execution.imaging import image
from chibi_fn.images.grid import MAS, Grid
from chibi_fn.images.sky_image import SkyImage
from chibi_fn.io.places import Place
from chibi_fn.io.uvfits import write_uvfits
from chibi_fn.reporting.plots.comparison import truth_and_result
from chibi_fn.reporting.results import posterior_maps
from chibi_fn.simulate import Schedule, coverage, observe

FREQUENCIES = (8.1e9, 15.4e9)
GRID = Grid.square(32, 5 * MAS)
_KNOTS = (
    # East, north and σ in mas; Jy at 8.1 GHz; spectral index.
    (0.9, 0.7, 0.18, 0.50, 0.4),
    (0.2, 0.5, 0.22, 0.20, -0.3),
    (-0.6, 0.0, 0.30, 0.20, -0.7),
    (-1.1, -0.9, 0.40, 0.15, -1.0),
)


def demo(folder: str | PathLike[str] = "chibi-demo", **options: Any) -> tuple[Path, Summary]:
    """Write simulated files, the run and a picture into a new `folder`. Options go to `image`."""
    folder = Path(folder).expanduser()
    Place.of(folder).claim_folder()
    low, high = truth = [_true_image(frequency) for frequency in FREQUENCIES]
    files = [folder / f"demo_{frequency / 1e9:g}GHz.uvfits" for frequency in FREQUENCIES]
    schedule = Schedule(scan_length=20.0, scan_every=5400.0)
    for path, frequency, sky in zip(files, FREQUENCIES, truth, strict=True):
        empty = coverage("VLBA", frequency, target="OJ287", schedule=schedule, bandwidth=8e6)
        write_uvfits(
            path, observe(empty, sky, GRID, seed=1, gain_amplitude=0.1, gain_phase=math.inf)
        )
    settings: dict[str, Any] = {
        "fov": "5mas",
        "pixels": GRID.nx,
        "mean_fwhm": "2.5mas",
        "noise": 0,
        "warmup": 120,
    }
    summary = image(files, folder / "run.zarr", **settings | options)
    maps = posterior_maps(folder / "run.zarr")
    true_alpha = np.log(high / low) / math.log(FREQUENCIES[1] / FREQUENCIES[0])
    # Gains leave the position free, so the result is moved onto the truth to be compared.
    offset = np.array([alignment_offset(SkyImage(maps.intensity.mean, GRID), SkyImage(low, GRID))])
    (intensity,) = sharp_shift(maps.intensity.mean[None], GRID, offset, positive=True)
    (alpha,) = sharp_shift(maps.spectral.mean, GRID, offset, positive=False)
    title = "Simulated jet at 8.1 and 15.4 GHz" + ("" if summary.converged else " (NOT CONVERGED)")
    figure = truth_and_result((low, true_alpha), (intensity, alpha), GRID, title)
    figure.savefig(folder / "demo.png")
    return folder / "demo.png", summary


def _true_image(frequency: float) -> Any:
    x, y = GRID.x / MAS, GRID.y[:, None] / MAS
    total = np.full(GRID.shape, 1e-12)
    for east, north, sigma, flux, alpha in _KNOTS:
        knot = np.exp(-0.5 * ((x - east) ** 2 + (y - north) ** 2) / sigma**2)
        total += flux * (frequency / FREQUENCIES[0]) ** alpha * knot / knot.sum()
    return total
