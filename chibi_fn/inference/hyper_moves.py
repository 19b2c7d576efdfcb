"""Metropolis proposals for the prior's scalars, with the sky held where NUTS holds white noise.

Either way is slow where the other is fast (Yu and Meng 2011). These need no likelihood. As in
`moves`, each maps a position and a uniform number u to a new position, and 1 − u undoes it.
"""

from collections.abc import Iterator
from functools import partial

from chibi_fn.backend import Array, namespace
from chibi_fn.inference.moves import Proposal
from chibi_fn.model.posterior import Blocks, Posterior

REACH = 3.0
"""The largest change, in deviations of the scalar given all else."""
LENGTH_STEPS = (2.0, 0.5)
"""The largest changes of ln ρ. The longer ρ is, the fewer waves tell of it."""


def hyper_proposals(posterior: Posterior) -> Iterator[Proposal]:
    (maps, pixels), spans = posterior.field_shape, posterior.scalars.spans
    is_free = posterior.scalars.is_free
    for number in range(maps):
        if is_free[place := spans.log_sigma.start + number]:
            yield partial(_nudged, posterior, place, REACH / (2 * pixels) ** 0.5)
        if is_free[place := spans.log_rho.start + number]:
            yield from (partial(_nudged, posterior, place, step) for step in LENGTH_STEPS)
        if number and is_free[place := spans.spectral_offset.start + number - 1]:
            yield partial(_with_other_offset, posterior, place, number)


def _nudged(
    posterior: Posterior, place: int, step: float, position: Array, uniform: Array
) -> Array:
    return _added(posterior, place, step * (2 * uniform[:, None] - 1), position).join()


def _with_other_offset(
    posterior: Posterior, place: int, number: int, position: Array, uniform: Array
) -> Array:
    """Moves a constant from map `number` to its offset."""
    xp, own = namespace(position), slice(number, number + 1)
    fields, hyper, _ = posterior.variables(position)
    # The precision of a constant in the field: from each pixel, and from the zero boundary.
    precision = fields.shape[-1] * xp.exp(-2 * hyper.log_rho[:, own]) + 2 * sum(posterior.shape)
    change = REACH * (2 * uniform[:, None] - 1) * xp.exp(hyper.log_sigma[:, own]) / precision**0.5
    maps = [
        fields[:, n, :] - change if n == number else fields[:, n, :] for n in range(fields.shape[1])
    ]
    return _added(posterior, place, change, position)._replace(fields=xp.stack(maps, axis=1)).join()


def _added(posterior: Posterior, place: int, change: Array, position: Array) -> Blocks:
    """With `change[chains, 1]` added to the hyperparameter at `place`."""
    blocks, along = posterior.split(position), posterior.scalars.embedding[place, :]
    along = along / namespace(along).sum(along * along)
    return blocks._replace(scalars=blocks.scalars + change * along)
