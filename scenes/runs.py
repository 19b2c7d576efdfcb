"""A problem small enough to sample in a second, and ways to compare runs of it."""

from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from chibi_fn import Observation, open_run
from chibi_fn.execution import segment
from chibi_fn.images.grid import UAS
from chibi_fn.io.places import Place
from chibi_fn.io.run.layout import create_run
from chibi_fn.planning.options import ImagingOptions
from chibi_fn.planning.plan import make_plan

OPTIONS = {"fov": "100uas", "pixels": 8, "warmup": 20, "draws": 10, "chains": 2, "batch": 1}
CHUNK = 4


def observation(frequency):
    """A Gaussian source, seen twice by five stations."""
    random = np.random.default_rng(int(frequency / 1e9))
    first, second = np.tile(np.triu_indices(5, 1), 2)
    u, v = random.normal(0, 2e9, (2, len(first)))
    one = np.ones(len(first))
    visibility = np.exp(-2 * (np.pi * 10 * UAS) ** 2 * (u**2 + v**2))
    visibility = visibility + [0.1, 0.1j] @ random.normal(size=(2, len(first)))
    time = 58000 + np.repeat([0, 0.1], len(first) // 2)
    rows = u, v, visibility, 0.1 * one, time, frequency * one, first, second
    return Observation(*rows, stations=tuple("ABCDE"))


def bands():
    return [observation(200e9), observation(300e9)]


def small_chunks(*arguments):
    """The usual plan, with chunks so small that a few draws fill several."""
    plan = make_plan(*arguments)
    sampler = replace(plan.description.sampler, chunk=CHUNK)
    return plan._replace(description=replace(plan.description, sampler=sampler))


def new_run(path, **options):
    """With no step made yet."""
    create_run(Place.of(path), *small_chunks(bands(), ImagingOptions(**OPTIONS | options)))
    return path


def advance(path, batch, seconds=0.0):
    """Do what a worker does, by default up to the very next checkpoint."""
    run = open_run(path)
    with threadpool_limits(1):
        return segment.advance(run.address, run.description.identity, batch, seconds)[1]


def draws_of(path, stop=None):
    """The bits of every stored quantity."""
    run = open_run(path)
    return {name: run.read_all(name)[:, :stop].tobytes() for name in run.drawn}
