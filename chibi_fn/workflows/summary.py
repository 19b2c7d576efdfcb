"""`summarise`: how well a run fits and whether it has converged, streaming over its draws."""

import math
from dataclasses import asdict, dataclass
from os import PathLike
from typing import Any

import numpy as np

from chibi_fn.analysis import convergence
from chibi_fn.analysis.convergence import Mixing
from chibi_fn.analysis.draws import lattice
from chibi_fn.backend import HostArray
from chibi_fn.io.run import Run, open_run
from chibi_fn.model.posterior import beam
from chibi_fn.workflows.instrument_warnings import instrument_warnings

POOR_FIT = 1.5
_MONITORED_POINTS = 120
_HYPERPARAMETERS = ("flux", "floor", "sigma", "rho", "alpha_offset", "flux_scale")


@dataclass(frozen=True)
class Summary:
    path: str
    chains: int
    draws: int
    """That every chain has finished."""
    draws_planned: int
    frequencies_hz: list[float]
    reduced_chi2: list[float]
    """Per band: the mean over the draws."""
    max_rhat: float
    min_ess: float
    divergences: int
    converged: bool
    failures: list[str]
    """Why it has not converged."""
    warnings: list[str]
    """What else casts doubt on the result."""
    mixing: dict[str, Mixing]
    parameters: dict[str, dict[str, Any]]
    """The 16th, 50th and 84th percentiles of each hyperparameter."""

    def to_json(self) -> dict[str, Any]:
        """With None for what is not a finite number."""
        facts = asdict(self) | {"mixing": {k: v._asdict() for k, v in self.mixing.items()}}
        cleaned: dict[str, Any] = _without_nan(facts)
        return cleaned


def summarise(path: str | PathLike[str]) -> Summary:
    """Works on a run that is unfinished or still going."""
    return summary_of(open_run(path))


def summary_of(run: Run, centres: HostArray | None = None) -> Summary:
    scalars = {
        n: run.read_all(f"posterior/{n}") for n in _HYPERPARAMETERS if run.has(f"posterior/{n}")
    }
    divergences = int(run.read_all("sample_stats/diverging").sum())
    chi2, groups, parameters = (
        [math.nan] * len(run.frequencies),
        {"image": Mixing(math.nan, math.nan)},
        {},
    )
    if run.draws_done:
        chi2 = run.read_all("sample_stats/reduced_chi2").mean(axis=(0, 1)).tolist()
        groups = _mixing(run, scalars, draw_centres(run) if centres is None else centres)
        parameters = {name: _percentiles(values) for name, values in scalars.items()}
    share = divergences / max(run.chains * run.draws_done, 1)
    failures = convergence.failures(groups, run.chains, share)
    warnings = [
        f"the fit at {frequency / 1e9:.4g} GHz is poor (reduced χ² {value:.3g})"
        for frequency, value in zip(run.frequencies, chi2, strict=True)
        if value > POOR_FIT
    ]
    return Summary(
        run.place.address,
        run.chains,
        run.draws_done,
        run.description.draws,
        run.frequencies,
        chi2,
        *convergence.worst(groups),
        divergences,
        not failures,
        failures,
        [*warnings, *instrument_warnings(run)],
        groups,
        parameters,
    )


def draw_centres(run: Run) -> HostArray:
    """`[chains, draws, 2]`: how far each draw's source lies east and north of its usual place.

    Without gains the data fix the position, so nothing is to be moved.
    """
    centres = np.zeros((run.chains, run.draws_done, 2))
    if run.description.model.gains:
        resolution = beam(run.observed[0])
        for chain, start, stop in run.chunks():
            centres[chain, start:stop] = run.sky(chain, start, stop).centres(resolution)
        centres -= np.quantile(centres, 0.5, axis=(0, 1), method="nearest")
    return centres


def _mixing(run: Run, scalars: dict[str, HostArray], centres: HostArray) -> dict[str, Mixing]:
    joined = np.concatenate([v.reshape(*v.shape[:2], -1) for v in scalars.values()], axis=-1)
    groups = {"hyperparameters": convergence.mixing(joined[..., _free(run, scalars)])}
    if run.description.model.fits_gains:
        groups["gain amplitudes"] = convergence.mixing(run.read_all("posterior/gain_amplitude"))
    maps = _monitored_maps(run, centres)
    groups["image"] = convergence.mixing(maps[:, :, 0])
    if run.description.model.order:
        groups["spectral maps"] = convergence.mixing(maps[:, :, 1:].reshape(*maps.shape[:2], -1))
    return groups


def _free(run: Run, scalars: dict[str, HostArray]) -> HostArray:
    model = run.description.model
    is_free = {
        "flux": [model.flux_prior > 0],
        "floor": [True],
        "sigma": [True] + [model.spectral_scale_prior > 0] * model.order,
        "rho": [True] * (1 + model.order),
        "alpha_offset": [model.spectral_offset_prior > 0] * model.order,
        "flux_scale": [model.flux_error > 0] * len(run.frequencies),
    }
    return np.concatenate([is_free[name] for name in scalars])


def _monitored_maps(run: Run, centres: HostArray) -> HostArray:
    """`[chains, draws, maps, points]`: the centred, beam-blurred maps where there is signal."""
    resolution = beam(run.observed[0])
    x, y = (lattice(axis, resolution) for axis in (run.grid.x, run.grid.y))

    def blurred(chain: int, start: int, stop: int, x: HostArray, y: HostArray) -> HostArray:
        east, north = centres[chain, start:stop].T[..., None]
        return run.sky(chain, start, stop).blurred_at(x + east, y + north, resolution)

    recent = max(run.draws_done - 32, 0), run.draws_done
    samples = (blurred(chain, *recent, x, y)[:, 0] for chain in range(run.chains))
    row, column = _signal(run, [(each.mean(axis=0), each.std(axis=0)) for each in samples])
    (rows, row), (columns, column) = (
        np.unique(each, return_inverse=True) for each in (row, column)
    )
    maps = np.empty((run.chains, run.draws_done, 1 + run.description.model.order, len(row)), "f")
    for chain, start, stop in run.chunks():
        maps[chain, start:stop] = blurred(chain, start, stop, x[columns], y[rows])[..., row, column]
    return maps


def _signal(run: Run, chains: list[tuple[HostArray, HostArray]]) -> tuple[HostArray, HostArray]:
    """Points that are bright, or well detected, in any chain: disagreement must not hide them."""
    noise = sum(np.sum(band.sigma**-2.0) for band in run.observed[0]) ** -0.5
    found = [
        (mean > 0.05 * mean.max()) | (mean > 5 * np.maximum(std, noise)) for mean, std in chains
    ]
    row, column = np.nonzero(np.any(found, axis=0))
    order = np.argsort(-sum(mean for mean, _ in chains)[row, column])  # type: ignore[index]
    picked = order[np.unique(np.linspace(0, len(order) - 1, _MONITORED_POINTS).astype(int))]
    return row[picked], column[picked]


def _percentiles(values: HostArray) -> dict[str, Any]:
    levels = np.percentile(values, [16, 50, 84], axis=(0, 1)).tolist()
    return dict(zip(("low", "median", "high"), levels, strict=True))


def _without_nan(item: Any) -> Any:
    if isinstance(item, dict):
        return {key: _without_nan(value) for key, value in item.items()}
    if isinstance(item, list):
        return [_without_nan(value) for value in item]
    return None if isinstance(item, float) and not math.isfinite(item) else item
