"""What a run's priors allow, against which its results count as measured or as fixed."""

import numpy as np

from chibi_fn.io.run import Run
from chibi_fn.model.densities import PRIORS, Linked
from chibi_fn.model.hyperpriors import Scalar, scalars_of


def _scalars(run: Run) -> list[Scalar]:
    return scalars_of(run.description.model, len(run.frequencies))


def fits_flux(run: Run) -> bool:
    """Whether the flux at the reference frequency is sampled, under any prior."""
    (flux,) = (each for each in _scalars(run) if each.name == "flux")
    return all(flux.is_free(run.description.model))


def roughness(run: Run, term: int) -> float:
    """The σ by which a spectral map varies about its constant. A template alone has none."""
    if not run.description.model.raster:
        return 0.0
    return float(np.median(run.read_all("posterior/sigma")[..., term]))


def offset_deviation(run: Run, term: int) -> float:
    """Of the prior on a spectral map's constant, or on its logarithm. Zero if it is fixed."""
    scalar, entry, prior = [
        (scalar, entry, prior)
        for scalar in _scalars(run)
        if scalar.group == "spectral_offset"
        for entry, prior in zip(scalar.entries, scalar.priors, strict=True)
    ][term - 1]
    if (own := run.description.model.priors.get(entry)) and scalar.link:
        prior = Linked(PRIORS.make(own), scalar.link).flat_prior(entry, prior, periodic=False)
    return prior.scale
