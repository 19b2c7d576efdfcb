"""Levenberg-Marquardt within bounds, for many images and starting points at once."""

from dataclasses import dataclass
from typing import NamedTuple

from chibi_fn.backend import Array, backend_of, namespace, sum_of_products
from chibi_fn.backend.control import select
from chibi_fn.backend.rows import in_blocks, iterate_rows, solve_positive, take_rows
from chibi_fn.images.template import Tables
from chibi_fn.vida.objective import Expansion, Objective, PixelSums, expand
from chibi_fn.vida.space import Space, confine, move, tangent
from chibi_fn.vida.target import Target

_LONGEST_STEP = 0.7
_ROUNDING = 4e-15


class Problem(NamedTuple):
    """The arrays that all rows share."""

    target: Target
    size: Array
    """`[images, 1]`: the scale of each source."""
    space: Space
    tables: Tables
    idle: Array
    """`[images]`: those to skip."""


class Candidates(NamedTuple):
    """Several solutions for each image."""

    vector: Array
    """`[images, candidates, parameters]`."""
    value: Array
    converged: Array


class _State(NamedTuple):
    image: Array
    vector: Array
    here: Expansion
    step: Array
    promised: Array
    """The fall in the divergence that the quadratic model predicts for `step`."""
    damping: Array
    done: Array


def descend(
    objective: Objective,
    problem: Problem,
    starts: Array,
    *,
    steps: int,
    tolerance: float,
    damping: float = 1e-2,
    skip: Array | None = None,
) -> Candidates:
    """Improve `starts[images, candidates, parameters]` until a step promises under `tolerance`.

    The tolerance is relative to the divergence. Candidates marked in `skip` come back as infinite.
    """
    xp = namespace(starts)
    state = _initial(problem, starts, damping)
    skipped = take_rows(problem.idle, state.image)
    state = state._replace(done=skipped if skip is None else skipped | xp.reshape(skip, (-1,)))
    state = iterate_rows(_Step(objective, tolerance), state, problem, limit=steps)
    value, done = (xp.reshape(each, starts.shape[:2]) for each in (state.here.value, state.done))
    return Candidates(xp.reshape(state.vector, starts.shape), value, done & xp.isfinite(value))


def _initial(problem: Problem, starts: Array, damping: float) -> _State:
    xp = namespace(starts)
    images, candidates, count = starts.shape
    image = xp.arange(images * candidates, device=backend_of(starts).device) // candidates
    size = take_rows(problem.size, image)
    vector = confine(xp.reshape(starts, (-1, count)), size, problem.space)
    step, one = xp.zeros_like(vector), xp.ones_like(size[:, 0])
    here = Expansion(one * xp.inf, step, step[:, :, None] + problem.space.identity, one)
    return _State(image, vector, here, step, one, damping * one, one < 0)


@dataclass(frozen=True)
class _Step:
    """Try the pending step, keep it if it helps, and choose the next."""

    objective: Objective
    tolerance: float

    def __call__(self, state: _State, problem: Problem) -> _State:
        xp, space = namespace(state.vector), problem.space
        size = take_rows(problem.size, state.image)
        trial = move(state.vector, state.step, size, space)
        sums = self._pixel_sums(trial, state.image, problem)
        there = expand(sums, trial, tangent(trial, size, space), space)
        usable = xp.isfinite(xp.sum(there.hessian, axis=(1, 2)) + xp.sum(there.gradient, axis=1))
        gain = xp.where(usable, (state.here.value - there.value) / state.promised, -1.0)
        vector, here = select(gain > 0, (trial, there), (state.vector, state.here))
        damping = _adapt(state.damping, gain)
        step, promised = _propose(vector, here, damping, space)
        done = promised < self.tolerance * xp.abs(here.value) + _ROUNDING * here.stiffness
        return _State(state.image, vector, here, step, promised, damping, done)

    def _pixel_sums(self, vector: Array, image: Array, problem: Problem) -> PixelSums:
        def of_block(rows: tuple[Array, Array]) -> PixelSums:
            target = take_rows(problem.target, rows[1])
            return self.objective.pixel_sums(rows[0], target, problem.tables)

        return in_blocks(of_block, (vector, image), width=problem.target.light.shape[1])


def _adapt(damping: Array, gain: Array) -> Array:
    """Less damping after a step that kept its promise, and more after one that failed."""
    xp = namespace(damping)
    eased = damping * xp.maximum(1 - (2 * xp.minimum(gain, 1.0) - 1) ** 3, 0.2)
    return xp.where(gain > 0, xp.maximum(eased, 1e-9), xp.maximum(8 * damping, 1e-2))


def _propose(vector: Array, here: Expansion, damping: Array, space: Space) -> tuple[Array, Array]:
    """The damped step, and what it promises. A parameter pressed against a bound stays there."""
    xp = namespace(vector)
    held = xp.where(here.gradient > 0, vector <= space.lower, vector >= space.upper)
    free = xp.astype(~held & (space.lower < space.upper), vector.dtype)
    diagonal = xp.abs(sum_of_products(here.hessian, space.identity))
    scale = 1 / xp.sqrt(diagonal + 1e-2 * here.stiffness[:, None])
    gradient, kept = here.gradient * scale * free, scale * free
    matrix = here.hessian * kept[:, :, None] * kept[:, None, :]
    scaled = -solve_positive(matrix + damping[:, None, None] * space.identity, gradient)
    promised = 0.5 * sum_of_products(scaled, damping[:, None] * scaled - gradient)
    step = scaled * kept
    longest = xp.max(xp.abs(step), axis=1)
    share = _LONGEST_STEP / xp.maximum(longest, _LONGEST_STEP)
    return step * share[:, None], xp.abs(promised) * share * (2 - share)
