"""VIDA eq. 11: blurring a thin ring of diameter d₀ by w moves its peak to d₀ − w²/(4 ln 2 · d₀)."""

import math

import numpy as np

import chibi_fn as chibi
from examples.common.experiment import main
from examples.common.pictures import panels
from examples.common.vida_sources import DIAMETER, GRID, crescent

TOLERANCE = 0.15
"""Of the predicted shrinkage."""


def predicted(fwhm):
    return DIAMETER - fwhm**2 / (4 * math.log(2) * DIAMETER)


def study(experiment):
    fwhms = np.arange(5, 26, 5 if experiment.quick else 2.5)
    images = np.stack([crescent(150, fwhm) for fwhm in fwhms])
    tables = {
        "VIDA": experiment.measure("VIDA", chibi.fit_images, images, GRID, template="slashed-ring"),
        "REx": experiment.measure("REx", chibi.rex_images, images, GRID),
    }
    figure, ((axes,),) = panels(1, 1)
    axes.plot(fwhms, predicted(fwhms), color="grey", label="Eq. 11")
    for (name, table), marker in zip(tables.items(), "ox", strict=True):
        found = table["diameter_uas"]
        excess = (predicted(fwhms) - found) / (DIAMETER - predicted(fwhms))
        experiment.claim(
            name,
            f"{name}'s diameter shrinks as eq. 11 says, at the paper's blur of 10 µas",
            abs(np.interp(10, fwhms, excess)) < TOLERANCE,
            **{f"diameter_at_{w}": np.interp(w, fwhms, found) for w in (10, 20, 25)},
            **{f"predicted_at_{w}": predicted(w) for w in (10, 20, 25)},
        )
        axes.plot(fwhms, found, marker, label=name)
    axes.set(xlabel="FWHM of the blur (µas)", ylabel="Diameter (µas)")
    axes.legend()
    return figure


if __name__ == "__main__":
    main(study)
