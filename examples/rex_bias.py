"""VIDA eq. A7: noise in a ring's radius makes REx overstate a small ellipticity, and not VIDA.

Each ring's radius ripples at random, in angular harmonics 3 to 8, by 3% rms.
"""

import numpy as np

import chibi_fn as chibi
from chibi_fn.analysis.maps.restoring import along_and_across
from chibi_fn.images.grid import UAS, Grid
from chibi_fn.vida.dispersion import dispersion_from_ellipticity, ellipticity_from_dispersion
from examples.common.experiment import main
from examples.common.pictures import panels

GRID, NOISE, HARMONICS = Grid.square(64, 100 * UAS), 0.03, np.arange(3, 9)
RADIUS, SIGMA = 21 * UAS, 4 * UAS


def rippled_ring(ellipticity, random):
    along, across = along_and_across(GRID.x, GRID.y[:, None], random.uniform(0, np.pi))
    angle, squash = np.arctan2(across, along), 1 - ellipticity
    ellipse = RADIUS / np.sqrt(squash * np.cos(angle) ** 2 + np.sin(angle) ** 2 / squash)
    waves = np.cos(HARMONICS * angle[..., None] + random.uniform(0, 2 * np.pi, len(HARMONICS)))
    ripple = NOISE * RADIUS * waves.sum(axis=-1) / np.sqrt(len(HARMONICS) / 2)
    return np.exp(-0.5 * ((np.hypot(along, across) - ellipse - ripple) / SIGMA) ** 2)


def study(experiment):
    true, count = np.linspace(0, 0.3, 3 if experiment.quick else 7), 3 if experiment.quick else 30
    random = np.random.default_rng(0)
    images = np.stack([rippled_ring(each, random) for each in np.repeat(true, count)])
    vida, rex = (
        np.nanmean(experiment.measure(*way, images, GRID)["ellipticity"].reshape(-1, count), axis=1)
        for way in (("VIDA", chibi.fit_images), ("REx", chibi.rex_images))
    )
    predicted = ellipticity_from_dispersion(dispersion_from_ellipticity(true, NOISE))
    miss, error = np.abs(rex - predicted).max(), np.abs(vida - true).max()
    experiment.claim(
        "REx",
        "REx overstates a small ellipticity, as eq. A7 says",
        rex[0] > 0.05 and miss < 0.02,
        of_a_circle=rex[0],
        predicted=predicted[0],
        largest_miss=miss,
    )
    experiment.claim("VIDA", "VIDA does not", error < 0.02, of_a_circle=vida[0], largest_miss=error)
    figure, ((axes,),) = panels(1, 1)
    axes.plot(true, true, color="grey", linestyle=":", label="Truth")
    axes.plot(true, predicted, color="grey", label="Eq. A7")
    axes.plot(true, vida, "o", label="VIDA")
    axes.plot(true, rex, "x", label="REx")
    axes.set(xlabel="True ellipticity", ylabel="Measured ellipticity")
    axes.legend()
    return figure


if __name__ == "__main__":
    main(study)
