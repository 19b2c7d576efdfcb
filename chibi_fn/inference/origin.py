"""What the data have fixed of each field, as the anchors show it."""

import numpy as np
from scipy.ndimage import uniform_filter

from chibi_fn.backend import HostArray
from chibi_fn.inference.chart import LongWaves
from chibi_fn.model.posterior import Posterior
from chibi_fn.model.sky.fields import Waves

_CLEAR = 3.0
"""The local power, over that of the noise, from which a pattern is kept."""
_NEIGHBOURHOOD = 2.5
"""The half-width of the boxes that gather that power, in reciprocal wavenumbers."""
_LONG_WAVES = 3.0
"""How many waves count as long, for each direction that the data have fixed."""


def fit_origin(
    posterior: Posterior, fields: HostArray, positions: HostArray
) -> tuple[HostArray, LongWaves]:
    """For the anchors' `fields[anchors, maps, y, x]`, less the mean image."""
    prior, waves = posterior.model.raster.field_prior, Waves.on(fields.shape[-2:])
    assert prior is not None
    values = posterior.parameters.values(posterior.split(positions).scalars.astype(float))

    def of_anchor(number: int, squared: HostArray) -> HostArray:
        return np.asarray(prior.deviations({n: v[number] for n, v in values.items()}, squared))

    def usual(squared: HostArray) -> HostArray:
        logs = sum(np.log(of_anchor(n, squared)) for n in range(len(fields)))
        return np.asarray(np.exp(logs / len(fields)))

    total, weighted = np.zeros((2, *fields.shape[1:]))
    for number, field in enumerate(fields):
        precision = of_anchor(number, waves.squared) ** -2
        total, weighted = total + precision, weighted + precision * waves.transform(field)
    kept, own = _denoised(weighted / np.sqrt(total), waves) / np.sqrt(total), usual(waves.squared)
    # Each direction that the data fix has, on average, a power of one under the prior.
    count = _LONG_WAVES * np.sum((kept / own) ** 2, axis=(1, 2))
    shortest = np.sort(waves.eigenvalues)[count.clip(max=own[0].size - 1).astype(int)]
    squared = np.maximum(waves.squared, shortest[:, None, None])
    return waves.transform(kept), LongWaves(squared, own / usual(squared))


def _denoised(amplitudes: HostArray, waves: Waves) -> HostArray:
    """Of waves `[maps, y, x]`, in units of their noise.

    Noise in the origin would tie σ and the smoothness to their values in the warm-up. The data fix
    short waves only near bright emission, so each octave is kept only where its power stands out.
    """
    octave, kept = np.log2(waves.squared) / 2, np.zeros_like(amplitudes)
    for middle in range(int(np.floor(octave.min())), int(np.ceil(octave.max())) + 1):
        share = np.maximum(1 - np.abs(octave - middle), 0)
        part = waves.transform(share * amplitudes)
        power, width = part**2, 1 + 2 * round(_NEIGHBOURHOOD * 2.0**-middle)
        # Two boxes make a bell, in a time that does not grow with its width.
        for _ in range(2):
            power = uniform_filter(power, width, axes=(-2, -1))
        kept += part * np.maximum(1 - _CLEAR * np.mean(share**2) / np.maximum(power, 1e-30), 0)
    return np.asarray(waves.transform(kept))
