"""Data for tests of the instrument alone, which is handed model visibilities and sees no image."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from chibi_fn.backend import with_gradient
from chibi_fn.data.observation import Observation
from chibi_fn.data.visibilities import Visibilities


def band_of(segments, seed=0, snr=(30, 300), frequency=8e9, minutes=20):
    """Each segment is text such as "ABC DE": all baselines within each word, at a random snr."""
    random = np.random.default_rng(seed)
    rows = [
        (number, *pair)
        for number, words in enumerate(segments)
        for word in words.split()
        for pair in combinations(word, 2)
    ]
    number, first, second = map(np.array, zip(*rows, strict=True))
    visibility = np.exp(random.normal(size=(len(rows), 2)) @ [0.5, 3j])
    sigma = np.abs(visibility) / np.exp(random.uniform(*np.log(snr), len(rows)))
    place = {"time": 57000 + number * minutes / 1440, "station1": first, "station2": second}
    u, v = random.normal(size=(2, len(rows)))
    return Observation.from_arrays(u, v, visibility, sigma, frequency, **place)


def segments_of(bands):
    return [np.unique(band.time, return_inverse=True)[1] for band in bands]


def rows_of(*bands):
    return Visibilities.of(bands, segments_of(bands))


def near(band, seed, draws=()):
    """Model visibilities that differ from the data by their noise."""
    noise = np.random.default_rng(seed).normal(size=(*draws, len(band), 2)) @ [1, 1j]
    return band.visibility + band.sigma * noise


def relabelled(band, model, names, seed):
    """The same measurements under other names, with rows shuffled and some stations exchanged."""
    random = np.random.default_rng(seed)
    order, swaps = random.permutation(len(band)), random.random(len(band)) < 0.5
    renamed = replace(band, stations=tuple(names[name] for name in band.stations))
    return renamed.swapped(swaps).take(order), np.where(swaps, model.conj(), model)[order]


def assert_derived_gradient_matches(log_density, model, coordinates):
    random, both = np.random.default_rng(0), with_gradient(lambda pair: log_density(*pair))
    _, (of_model, of_coordinates) = both((model, coordinates))
    for _ in range(3):
        along = 1e-7 * np.abs(model) * (random.normal(size=(len(model), 2)) @ [1, 1j])
        step = 1e-5 * random.normal(size=len(coordinates))
        up, down = (log_density(model + s * along, coordinates + s * step) for s in (1, -1))
        slope = np.vdot(of_model, along).real + of_coordinates @ step
        np.testing.assert_allclose(slope, (up - down) / 2, rtol=1e-4)
