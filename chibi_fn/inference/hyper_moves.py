"""Metropolis proposals for the prior's scalars, with the sky held where NUTS holds white noise.

Either way is slow where the other is fast (Yu and Meng 2011). These need no likelihood. As in
`moves`, each maps a position and a uniform number u to a new position, and 1 − u undoes it.
"""

from collections.abc import Iterator
from functools import partial

from chibi_fn.backend import Array, namespace
from chibi_fn.inference.moves import Proposal
from chibi_fn.model.posterior import Posterior
from chibi_fn.model.sky.fields import Matern
from chibi_fn.model.sky.mean_image import MoffatMean

REACH = 3.0
"""The largest change, in deviations of the scalar given all else."""
LENGTH_STEPS = (2.0, 0.5)
"""The largest changes of ln ρ. The longer ρ is, the fewer waves tell of it."""
MEAN_STEPS = {"floor": 2.0, "mean_fwhm_uas": 0.3, "mean_flatness": 0.15, "mean_falloff": 0.3}
"""Likewise of their logarithms. Under NUTS the faint sky follows these."""


def hyper_proposals(posterior: Posterior) -> Iterator[Proposal]:
    (maps, pixels), free = posterior.field_shape, posterior.parameters.free
    scalars = posterior.model.raster.spectrum.offsets(1.0)
    offsets = [None, *(entry for each in scalars for entry in each.block().entries)]
    if posterior.model.find(MoffatMean):
        steps = ((entry, step) for entry, step in MEAN_STEPS.items() if entry in free)
        yield from (partial(_nudged, posterior, *each) for each in steps)
    for number in range(maps):
        if (entry := f"sigma[{number}]") in free:
            yield partial(_nudged, posterior, entry, REACH / (2 * pixels) ** 0.5)
        if (entry := f"rho[{number}]") in free:
            yield from (partial(_nudged, posterior, entry, step) for step in LENGTH_STEPS)
        if (offset := offsets[number]) and offset in free and not posterior.model.find(Matern):
            yield partial(_with_other_offset, posterior, offset, number)


def _nudged(
    posterior: Posterior, entry: str, step: float, position: Array, uniform: Array
) -> Array:
    return posterior.moved(position, entry, step * (2 * uniform[:, None] - 1)).join()


def _with_other_offset(
    posterior: Posterior, entry: str, number: int, position: Array, uniform: Array
) -> Array:
    """Moves a constant from map `number` to its offset. A smooth field's edges would refuse it."""
    xp, (fields, scalars, _) = namespace(position), posterior.split(position)
    sigma, rho = (
        posterior.parameters.values(scalars)[n][:, number : number + 1] for n in ("sigma", "rho")
    )
    # The precision of a constant in the field: from each pixel, and from the zero boundary.
    precision = fields.shape[-1] / rho**2 + 2 * sum(posterior.model.grid.shape)
    change = REACH * (2 * uniform[:, None] - 1) * sigma / precision**0.5
    maps = [
        fields[:, n, :] - change if n == number else fields[:, n, :] for n in range(fields.shape[1])
    ]
    return posterior.moved(position, entry, change)._replace(fields=xp.stack(maps, axis=1)).join()
