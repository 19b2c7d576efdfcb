"""How well a run fits and whether it has converged, streaming over its draws."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from chibi_fn.analysis.draws import Draws
from chibi_fn.analysis.verdict import convergence
from chibi_fn.analysis.verdict.findings import findings
from chibi_fn.analysis.verdict.mixing import Mixing, mixing, worst
from chibi_fn.analysis.verdict.modes import Mode, modes, modes_text
from chibi_fn.analysis.verdict.monitoring import Monitor, draw_centres
from chibi_fn.analysis.verdict.sparsity import too_sparse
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
    """Of the bulk."""
    min_tail_ess: float
    ess_wanted: int
    """The option `ess`: what `converged` asks of both, and which sets its limit on R-hat."""
    divergences: int
    saturated_trees: int
    """Draws whose trajectory was cut off at its greatest length. They cost time, but no bias."""
    converged: bool
    failures: list[str]
    """Why it has not converged."""
    warnings: list[str]
    """What else casts doubt on the result, each with what to do."""
    mixing: dict[str, Mixing]
    parameters: dict[str, dict[str, Any]]
    """The 16th, 50th and 84th percentiles of each hyperparameter."""
    modes: list[float]
    """The share of the chains in each mode, which is not its probability. [1.0] if none is seen."""
    mode_details: list[Mode]
    """In the order of `modes`."""
    in_different_modes: bool
    dates: list[str] = field(default_factory=list)
    """Of each track, in UTC."""
    remarks: list[str] = field(default_factory=list)
    """What should be known of the inputs, and of how they were joined."""
    fixed: list[str] = field(default_factory=list)
    """The entries of `parameters` that were not sampled, such as `sigma[1]`."""
    stations: list[str] = field(default_factory=list)
    """In the order of the parameters that each has, such as `gain_width`."""
    detected: bool = True
    detection: str = ""
    """What shows the source, or else what the limit assumes."""
    flux_limit_jy: float | None = None
    flux_limit_confidence: float | None = None
    """Both are None if a source is detected."""

    @property
    def worst_mixing(self) -> Mixing:
        return Mixing(self.max_rhat, self.min_ess, self.min_tail_ess)

    def to_json(self) -> dict[str, Any]:
        """With None for what is not a finite number."""
        facts = asdict(self) | {"mixing": {k: v._asdict() for k, v in self.mixing.items()}}
        cleaned: dict[str, Any] = _without_nan(facts)
        return cleaned


def judged(
    run: Draws,
    draws_planned: int,
    centres: HostArray | None = None,
    ess: int = convergence.STANDARD_ESS,
) -> Summary:
    divergences, saturated = (
        int(run.read_all(f"sample_stats/{flag}").sum())
        for flag in ("diverging", "reached_max_treedepth")
    )
    chi2, groups = [math.nan] * len(run.frequencies), {"image": Mixing()}
    parameters, warnings, found = {}, [], [Mode(list(range(run.chains)), chi2, {})]
    if run.draws_done:
        monitor = Monitor(run, draw_centres(run) if centres is None else centres)
        fits = run.read_all("sample_stats/reduced_chi2")
        chi2, found = fits.mean(axis=(0, 1)).tolist(), modes(monitor.groups, fits)
        groups = {name: mixing(each.draws) for name, each in monitor.groups.items()}
        parameters = {name: _percentiles(values) for name, values in monitor.scalars.items()}
        warnings = [*too_sparse(monitor), *findings(monitor, chi2)]
    share, overall = divergences / max(run.chains * run.draws_done, 1), worst(groups.values())
    failures = convergence.failures(groups, run.chains, share, ess)
    if len(found) > 1:
        failures.append(modes_text(found))
    return Summary(
        path=run.address,
        chains=run.chains,
        draws=run.draws_done,
        draws_planned=draws_planned,
        frequencies_hz=run.frequencies,
        reduced_chi2=chi2,
        max_rhat=overall.rhat,
        min_ess=overall.ess,
        min_tail_ess=overall.tail_ess,
        ess_wanted=ess,
        divergences=divergences,
        saturated_trees=saturated,
        converged=not failures,
        failures=failures,
        warnings=warnings,
        mixing=groups,
        parameters=parameters,
        modes=[len(each.chains) / run.chains for each in found],
        mode_details=found,
        in_different_modes=len(found) > 1,
        stations=list(run.rows.stations),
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
