"""Small jets of Gaussian knots, seen by the VLBA with gains, and imaged in this process.

The visibilities are analytic, so the truth is neither on the pixel grid nor a draw from the prior.
"""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from chibi_fn.data.segments import segment_index
from chibi_fn.data.selection import select
from chibi_fn.execution.segment import advance
from chibi_fn.images.grid import MAS
from chibi_fn.io.places import Place
from chibi_fn.io.run import open_run
from chibi_fn.io.run.layout import create_run
from chibi_fn.planning.options import ImagingOptions
from chibi_fn.planning.plan import make_plan
from chibi_fn.simulate import Schedule, coverage, random_gains

FREQUENCIES = 8e9, 13e9, 22e9
HOUR = 3600.0
KNOWN = {
    **{"noise": 0.0, "noise_scale": 1.0, "average": "scan", "gain_prior": {"*": 0.1}},
    **{"preset": "paper", "flux_error": 0.05},
    **{"flux": 1.5, "flux_prior": 0.3, "mean_fwhm": "2mas", "centring": "core"},
}
"""Options that are right for these data, and spare each run its trial fit."""


def empty_band(frequency):
    """A scan of 20 s each hour, with thermal σ and no signal yet."""
    schedule = Schedule(scan_length=20.0, scan_every=HOUR)
    return coverage("VLBA", frequency, target="OJ287", schedule=schedule, bandwidth=16e6)


def visibilities(knots, band):
    """`knots` are rows of east, north and FWHM in mas, and Jy."""
    east, north, width, flux = np.transpose(knots)
    u, v = MAS * band.u[:, None], MAS * band.v[:, None]
    taper = (np.pi * width) ** 2 * (u**2 + v**2) / math.log(16)
    return np.exp(2j * np.pi * (u * east + v * north) - taper) @ flux


def observed(knots, frequency, seed, *, scans, sigma, longest):
    """With gains and noise. `longest` is in wavelengths."""
    schedule = Schedule(duration=8 * HOUR, scan_length=60.0, scan_every=8 * HOUR / scans)
    band = select(coverage("VLBA", frequency, target="OJ287", schedule=schedule), uv_max=longest)
    sky = visibilities(knots, band)
    gains = random_gains(band, seed, amplitude=0.1, phase=math.inf)
    noise = np.random.default_rng([seed, round(frequency)]).normal(size=(len(band), 2)) @ [1, 1j]
    visibility = sky * band.row_gains(gains, segment_index(band)) + sigma * noise
    return replace(band, visibility=visibility, sigma=np.full(len(band), sigma))


def imaged(path, bands, **options):
    """`chibi_fn.image` without a cluster. A run that is already at `path` is finished and kept."""
    if not Path(path).exists():
        create_run(Place.of(path), *make_plan(bands, ImagingOptions(**KNOWN | options)))
    run = open_run(path)
    for batch in range(len(run.iterations)):
        advance(run.address, run.description.identity, batch, math.inf)
    return path
