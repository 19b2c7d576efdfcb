"""What a run's priors allow, against which its spectral maps count as measured."""

import numpy as np

from chibi_fn.analysis.draws import Draws
from chibi_fn.model.parameters import Parameters


def roughness(run: Draws, term: int) -> float:
    """The σ by which a spectral map varies about its constant. A template alone has none."""
    return (
        float(np.median(run.read_all("posterior/sigma")[..., term]))
        if run.model.has_fields
        else 0.0
    )


def offset_deviation(run: Draws, term: int) -> float:
    """Of the prior on a spectral map's constant, or on its logarithm. Zero if it is fixed."""
    offsets = run.model.raster.spectrum.offsets(run.model.raster.offset_prior)
    entries = [entry for each in offsets for entry in each.block().entries]
    replaced = {name: each for name, each in run.model.priors.items() if name in entries}
    return Parameters(offsets, replaced).priors[entries[term - 1]].scale
