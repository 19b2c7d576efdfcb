"""The sampler's settings for a model and its data."""

import numpy as np

from chibi_fn.data.visibilities import Visibilities
from chibi_fn.io.run.description import SamplerSettings
from chibi_fn.model.composition import Model
from chibi_fn.planning.options import ImagingOptions


def choose_sampler(rows: Visibilities, model: Model, options: ImagingOptions) -> SamplerSettings:
    snr, unknowns = rows.strength, model.map_numbers
    # Single precision must resolve the energy to a tenth, and the strongest signal to its noise.
    single_is_enough = unknowns + 2 * len(snr) < 4e5 and snr.max() < 1e4
    # On small grids the cost is per operation, not per number, so a second chain is nearly free.
    batch = options.chains if options.backend == "cupy" else 2 if unknowns < 10_000 else 1
    return SamplerSettings(
        chains=options.chains,
        batch=min(options.batch or batch, options.chains),
        warmup=options.warmup,
        seed=options.seed,
        backend=options.backend,
        precision=options.precision or ("float32" if single_is_enough else "float64"),
        chunk=int(np.clip(1e6 / (unknowns + 10 * len(snr)), 1, 100)),
    )
