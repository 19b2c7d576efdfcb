"""The No-U-Turn sampler (Hoffman and Gelman 2014) in its multinomial form (Betancourt 2017).

Chains advance together. The host only orders the work: each leaf and each join is one accelerated
function, and flags come back once per doubling or per `LEAVES_PER_CHECK` leaves.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from chibi_fn.backend import Array, Backend, accelerate, namespace
from chibi_fn.backend.control import select
from chibi_fn.sampling.integrator import Metric, Phase, leapfrog, phase_at
from chibi_fn.sampling.tree import Tree, join, leaf

LEAVES_PER_CHECK = 8


class Noise(NamedTuple):
    """All the randomness of one transition."""

    momentum: Array
    """[chains, size]"""
    reverse: Array
    """[doublings, chains]: whether each doubling goes the other way from the one before."""
    log_uniform: Array
    """[2 ** doublings, chains]: a join uses the number of its second part's first leaf."""


def draw_noise(
    generators: Sequence[np.random.Generator], size: int, doublings: int, backend: Backend
) -> Noise:
    momentum = np.stack([each.standard_normal(size) for each in generators])
    reverse = np.stack([each.random(doublings) < 0.5 for each in generators], axis=1)
    log_uniform = np.stack(
        [-each.standard_exponential(2**doublings) for each in generators], axis=1
    )
    return backend.put(Noise(momentum, reverse, log_uniform))


class Report(NamedTuple):
    """The statistics of one transition per chain, under ArviZ's names."""

    lp: Array
    energy: Array
    acceptance_rate: Array
    n_steps: Array
    diverging: Array
    reached_max_treedepth: Array
    step_size: Array


class _Trajectory(NamedTuple):
    tail: Phase
    head: Phase
    step: Array
    tree: Tree


class Nuts:
    """The transition for one log density. It holds accelerated functions and no state."""

    def __init__(self, log_density: Callable[..., tuple[Array, Array]], like: Array) -> None:
        self._begin = accelerate(partial(_begin, log_density), like)
        self._reverse = accelerate(_reverse, like)
        self._join = accelerate(join, like)
        self._double = accelerate(partial(join, favour_new=True), like)
        self._leapfrog: Callable[..., Phase] = accelerate(partial(_leapfrog, log_density), like)
        self._leaf = accelerate(leaf, like)

    def __call__(
        self,
        position: Array,
        noise: Noise,
        metric: Metric,
        step_size: float,
        *,
        stride: int = 1,
        args: tuple[Any, ...] = (),
    ) -> tuple[Array, Report]:
        """Move `position[chains, size]`. The log density gets `args` after the position.

        A leaf is `stride` leapfrog steps. That is itself a reversible, volume-preserving step, so
        the kernel stays exact while long trajectories spend less on bookkeeping.
        """
        xp = namespace(position)
        step = xp.full_like(position[:, :1], step_size)
        path = self._begin(args, metric, position, noise.momentum, step)
        energy = path.tree.candidate.energy
        for depth in range(noise.reverse.shape[0]):
            path = self._reverse(path, noise.reverse[depth, :])
            advance = partial(self._advance, (args, metric, path.step), stride, energy)
            head, new = self._grow(advance, path, noise.log_uniform, 2**depth)
            tree = self._double(path.tree, new, noise.log_uniform[2**depth, :])
            path = path._replace(head=head, tree=tree)
            if xp.all(tree.stopped):
                break
        position, lp, energy = tree.candidate
        # The starting point is a leaf too, always accepted.
        leaves = tree.leaves - 1
        acceptance = (tree.acceptance_sum - 1) / leaves
        steps = leaves * stride
        return position, Report(
            lp, energy, acceptance, steps, tree.diverged, ~tree.stopped, step[:, 0]
        )

    def _advance(
        self, dynamics: tuple[Any, ...], stride: int, energy: Array, head: Phase
    ) -> tuple[Phase, Tree]:
        head = self._leapfrog(head, *dynamics, times=stride)
        return head, self._leaf(head, energy)

    def _grow(
        self,
        advance: Callable[[Phase], tuple[Phase, Tree]],
        path: _Trajectory,
        log_uniform: Array,
        leaves: int,
    ) -> tuple[Phase, Tree]:
        """Build a balanced tree leaf by leaf, joining equal sizes as a binary counter carries."""
        xp, head, stopped = namespace(log_uniform), path.head, path.tree.stopped
        pending: list[tuple[int, Tree]] = []
        for number in range(leaves, 2 * leaves):
            head, tree = advance(head)
            first, size, finished = number, 1, False
            while pending and (finished or first - pending[-1][0] == size):
                earlier, old = pending.pop()
                tree, first, size = self._join(old, tree, log_uniform[first, :]), earlier, 2 * size
                if LEAVES_PER_CHECK <= size < leaves and not finished:
                    stopped = stopped | tree.stopped
                    finished = bool(xp.all(stopped))
            pending.append((first, tree))
            if finished:
                break
        return head, tree


def _begin(
    log_density: Callable[..., Any],
    args: Any,
    metric: Metric,
    position: Array,
    momentum: Array,
    step: Array,
) -> _Trajectory:
    point = phase_at(lambda at: log_density(at, *args), metric, position, momentum)
    return _Trajectory(point, point, step, leaf(point, point.energy))


def _reverse(path: _Trajectory, where: Array) -> _Trajectory:
    tail, head, step = select(where, (path.head, path.tail, -path.step), path[:3])
    tree = path.tree._replace(first_momentum=tail.momentum, last_momentum=head.momentum)
    return _Trajectory(tail, head, step, tree)


def _leapfrog(
    log_density: Callable[..., Any], head: Phase, args: Any, metric: Metric, step: Array
) -> Phase:
    return leapfrog(lambda at: log_density(at, *args), metric, head, step)
