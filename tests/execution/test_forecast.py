"""The forecast's memory, against what a worker's steps take."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from chibi_fn import ImagingOptions, plan_image
from chibi_fn.io.places import Place
from chibi_fn.io.run.layout import create_run
from chibi_fn.planning.plan import make_plan
from chibi_fn.simulate import Schedule, coverage
from scenes.jets import KNOWN, visibilities
from scenes.runs import advance

OPTIONS = KNOWN | {"fov": "4mas", "pixels": 12, "average": "none", "gain_interval": "scan"}
OPTIONS |= {"chains": 2}


def unaveraged(integration):
    schedule = Schedule(scan_length=240.0, scan_every=7200.0, integration=integration)
    band = coverage("VLBA", 8e9, target="OJ287", schedule=schedule)
    sky = visibilities([(0.0, 0.0, 1.0, 1.5)], band)
    return replace(band, visibility=sky, sigma=np.full(len(band), 0.002 * len(band) ** 0.5))


def peak_bytes(path, band, options):
    """Of the first steps, which fit the sampler's geometry as later ones do."""
    create_run(Place.of(path), *make_plan(band, ImagingOptions(**options)))
    tracemalloc.start()
    try:
        advance(path, 0), advance(path, 0)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("gains", [True, False])
def test_memory_grows_with_the_visibilities_as_forecast(tmp_path, monkeypatch, gains):
    monkeypatch.setattr("chibi_fn.inference.start.EVALUATIONS", 3)
    options = OPTIONS | {"gains": gains}
    bands = unaveraged(240.0), unaveraged(4.0)
    forecast = np.diff([plan_image(band, **options).memory_bytes for band in bands]).item()
    measured = np.diff(
        [peak_bytes(tmp_path / str(len(band)), band, options) for band in bands]
    ).item()
    assert np.log2(forecast / measured) == pytest.approx(0, abs=1)
