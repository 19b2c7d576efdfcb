"""Posterior predictive checks of the fitted data, and the score of any held out."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtr

from chibi_fn.analysis.draws import Draws
from chibi_fn.analysis.fit.held_out import HeldOutScore, held_out_score
from chibi_fn.analysis.fit.replicas import fitted_visibilities
from chibi_fn.analysis.fit.tallies import Tally, groupings, p_value, worst_group
from chibi_fn.analysis.maps.averages import Averages
from chibi_fn.backend import HostArray
from chibi_fn.images.text import frequency_text

DRAWS = 100
FAILS_UNDER = 0.01
CAUSES = {
    "band": "the noise is understated, or the model cannot make the source",
    "station": "that station has errors that its gains cannot absorb",
    "baseline": "that baseline has an offset of its own, as from leakage or a bandpass",
    "length": "the field is too small or the pixels too large",
    "scan": "that scan is bad, or its gains change within it",
    "visibility": "there are outliers",
}
"""What a failure of each check usually means."""


class Check(NamedTuple):
    name: str
    p_value: float
    """The chance that data simulated from the posterior have a worse group than ours."""
    passed: bool
    worst: str
    reduced_chi2: float
    """Of that group."""


@dataclass(frozen=True, eq=False)
class FitChecks:
    checks: list[Check]
    held_out: HeldOutScore | None
    converged: bool
    notes: list[str]
    tallies: dict[str, dict[int, Tally]] = field(repr=False)
    """By check and band."""

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    def table(self) -> list[list[str]]:
        """Text, with the headings first."""
        return [["Check", "p", "Result", "Worst", "Its reduced χ²"]] + [
            [name, f"{p:.2g}", "passed" if passed else "FAILED", worst, f"{chi2:.2f}"]
            for name, p, passed, worst, chi2 in self.checks
        ]

    def findings(self) -> Iterator[str]:
        yield from self.notes
        if self.held_out:
            yield self.held_out.text()

    def to_json(self) -> dict[str, Any]:
        return {
            "passed": self.passed,
            "checks": [check._asdict() for check in self.checks],
            "held_out": self.held_out and self.held_out.to_json(),
            "converged": self.converged,
            "notes": self.notes,
        }


@lru_cache(maxsize=1)
def checks_of(results: Averages, converged: bool) -> FitChecks:
    tallies = _tallies(results.run)
    checks = [_check(results, name, bands) for name, bands in tallies.items()]
    held_out = held_out_score(results, converged) if results.run.held_out[0] else None
    notes = list(_notes(results, checks, tallies["band"]))
    return FitChecks(checks, held_out, converged, notes, tallies)


def _tallies(run: Draws) -> dict[str, dict[int, Tally]]:
    found: dict[str, dict[int, Tally]] = {name: {} for name in CAUSES}
    for number, band in enumerate(bands := run.observed[0]):
        for name, groups in groupings(band).items():
            found[name][number] = Tally.empty(groups)
    tails = run.medians(["noise_tail"])["noise_tail"] if run.model.noise else None
    for models in fitted_visibilities(run, DRAWS):
        residuals = [
            band.visibility / band.sigma - m for band, m in zip(bands, models, strict=True)
        ]
        if tails is not None:
            residuals = list(map(_as_gaussian, residuals, tails))
        for own in found.values():
            own.update({n: tally.including(residuals[n], models[n]) for n, tally in own.items()})
    return {name: own for name, own in found.items() if own}


def _as_gaussian(residuals: HostArray, tail: float) -> HostArray:
    """From Student's t, with the same chance of a larger one."""
    spread = np.maximum(tail * np.abs(residuals) ** 2, 1e-12)
    return np.asarray(residuals * np.sqrt(np.log1p(spread) / spread))


def _check(results: Averages, name: str, bands: dict[int, Tally]) -> Check:
    tallies = list(bands.values())
    (place, group), p = worst_group(tallies), p_value(tallies)
    tally, band = tallies[place], frequency_text(results.run.frequencies[list(bands)[place]])
    worst = band if name == "band" else f"{tally.groups.labels[group]} at {band}"
    return Check(name, p, p >= FAILS_UNDER, worst, float(tally.reduced_chi2[group]))


def _notes(results: Averages, checks: list[Check], bands: dict[int, Tally]) -> Iterator[str]:
    for check in checks:
        if not check.passed:
            yield f"The fit fails on {check.worst}: perhaps {CAUSES[check.name]}."
    for number, tally in bands.items():
        (degrees,), (chi2,) = tally.groups.degrees, tally.reduced_chi2
        if chdtr(degrees, degrees * chi2) < FAILS_UNDER / len(bands):
            yield (
                f"The noise at {frequency_text(results.run.frequencies[number])} is overstated "
                f"(reduced χ² {chi2:.2f}), which widens error bars and blunts these checks."
            )
