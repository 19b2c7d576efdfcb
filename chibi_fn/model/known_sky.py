"""The model's prediction for a given image and gains, as simulations and their checks need."""

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.data.observation import Observation
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.images.grid import Grid
from chibi_fn.model.composition import Model
from chibi_fn.model.instrument.gain_layout import gain_sites
from chibi_fn.model.instrument.gains import StationGains
from chibi_fn.model.sky.mean_image import GaussianMean
from chibi_fn.model.sky.raster import Raster
from chibi_fn.model.sky.spectrum import Polynomial


def predicted(
    band: Observation,
    images: HostArray,
    grid: Grid,
    pixel_shape: str,
    segment: HostArray,
    gains: HostArray | None,
) -> HostArray:
    """`[..., rows]`, for `images[..., y, x]` and any complex `gains[..., segment, station]`."""
    rows, values = Visibilities.of([band], [segment]), {"intensity": np.asarray(images, float)}
    sky = Raster(
        grid, band.band_frequency, 1.0, GaussianMean(1.0), Polynomial(0), pixel_shape=pixel_shape
    )
    if gains is not None:
        sites = gain_sites(rows)
        own = np.empty((*gains.shape[:-2], len(sites.time)), complex)
        own[..., sites.of_row] = gains[..., segment, np.stack([band.station1, band.station2])]
        values |= {"gain_amplitude": np.abs(own), "gain_phase": np.angle(own)}
    return np.asarray(Model(sky, [] if gains is None else [StationGains()]).predict(values, rows))
