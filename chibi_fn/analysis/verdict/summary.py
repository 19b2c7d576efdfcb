"""How well a run fits and whether it has converged, streaming over its draws."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from chibi_fn.analysis.draws import Draws
from chibi_fn.analysis.verdict import convergence
from chibi_fn.analysis.verdict.convergence import Mixing
from chibi_fn.analysis.verdict.findings import findings
from chibi_fn.analysis.verdict.modes import modes
from chibi_fn.analysis.verdict.monitoring import Monitor, draw_centres
from chibi_fn.backend import HostArray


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
    """What else casts doubt on the result, each with what to do."""
    mixing: dict[str, Mixing]
    parameters: dict[str, dict[str, Any]]
    """The 16th, 50th and 84th percentiles of each hyperparameter."""
    in_different_modes: bool = False
    """Whether some chains keep well apart from the others. `failures` says in what."""
    dates: list[str] = field(default_factory=list)
    """Of each track, in UTC."""
    remarks: list[str] = field(default_factory=list)
    """What should be known of the inputs, and of how they were joined."""
    fixed: list[str] = field(default_factory=list)
    """The entries of `parameters` that were not sampled, such as `sigma[1]`."""

    def to_json(self) -> dict[str, Any]:
        """With None for what is not a finite number."""
        facts = asdict(self) | {"mixing": {k: v._asdict() for k, v in self.mixing.items()}}
        cleaned: dict[str, Any] = _without_nan(facts)
        return cleaned


def judged(run: Draws, draws_planned: int, centres: HostArray | None = None) -> Summary:
    divergences = int(run.read_all("sample_stats/diverging").sum())
    chi2, groups = [math.nan] * len(run.frequencies), {"image": Mixing(math.nan, math.nan)}
    parameters, warnings, apart = {}, [], None
    if run.draws_done:
        monitor = Monitor(run, draw_centres(run) if centres is None else centres)
        chi2 = run.read_all("sample_stats/reduced_chi2").mean(axis=(0, 1)).tolist()
        groups = {name: convergence.mixing(each.draws) for name, each in monitor.groups.items()}
        parameters = {name: _percentiles(values) for name, values in monitor.scalars.items()}
        warnings, apart = findings(monitor, chi2), modes(monitor)
    share = divergences / max(run.chains * run.draws_done, 1)
    failures = convergence.failures(groups, run.chains, share) + ([apart] if apart else [])
    return Summary(
        run.address,
        run.chains,
        run.draws_done,
        draws_planned,
        run.frequencies,
        chi2,
        *convergence.worst(groups),
        divergences,
        not failures,
        failures,
        warnings,
        groups,
        parameters,
        apart is not None,
        fixed=[
            e for b in run.blocks for e, free in zip(b.entries, b.is_free, strict=False) if not free
        ],
    )


def _percentiles(values: HostArray) -> dict[str, Any]:
    levels = np.percentile(values, [16, 50, 84], axis=(0, 1)).tolist()
    return dict(zip(("low", "median", "high"), levels, strict=True))


def _without_nan(item: Any) -> Any:
    if isinstance(item, dict):
        return {key: _without_nan(value) for key, value in item.items()}
    if isinstance(item, list):
        return [_without_nan(value) for value in item]
    return None if isinstance(item, float) and not math.isfinite(item) else item
