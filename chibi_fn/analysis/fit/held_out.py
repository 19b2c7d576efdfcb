"""Runs judged on scans that they were not fitted to."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from chibi_fn.analysis.draws import Draws
from chibi_fn.analysis.fit.prediction import Scans, predict_scans, total_with_error
from chibi_fn.analysis.fit.replicas import gain_priors, held_out_visibilities
from chibi_fn.analysis.maps.averages import Averages
from chibi_fn.backend import HostArray
from chibi_fn.data.observation import Observation
from chibi_fn.errors import ChibiError

DRAWS = 64, 512
"""The fewest and most. Between them, draws × rows of a band is held to `_NUMBERS`."""
CLEAR_LEAD = 2.0
"""Standard errors."""
_NUMBERS = 2**24


@dataclass(frozen=True, eq=False)
class HeldOutScore:
    score: float
    """The log density of the held-out visibilities in Jy, summed over scans. Higher is better."""
    score_error: float
    reduced_chi2: float
    """Against the noise and the posterior's spread together: near 1 if both are right."""
    converged: bool
    bands: list[Scans]

    @property
    def scan_scores(self) -> HostArray:
        return np.concatenate([band.log_density for band in self.bands])

    def text(self) -> str:
        return (
            f"The {len(self.scan_scores)} scans held out, counting each band's, score "
            f"{self.score:.1f} ± {self.score_error:.1f}, with reduced χ² {self.reduced_chi2:.2f}."
        )

    def to_json(self) -> dict[str, Any]:
        scans = [{name: each.tolist() for name, each in b._asdict().items()} for b in self.bands]
        return vars(self) | {"score_error": _finite(self.score_error), "bands": scans}


@lru_cache(maxsize=1)
def held_out_score(results: Averages, converged: bool) -> HeldOutScore:
    bands = []
    for number, (band, segment) in enumerate(zip(*held_out_bands(results.run), strict=True)):
        draws = int(np.clip(_NUMBERS // len(band), *DRAWS))
        model = np.concatenate(list(held_out_visibilities(results.run, number, draws)))
        bands.append(predict_scans(band, segment, model, gain_priors(results.run, band)))
    _, scores, chi2, degrees = map(np.concatenate, zip(*bands, strict=True))
    reduced_chi2 = float(chi2.sum() / degrees.sum())
    return HeldOutScore(*total_with_error(scores), reduced_chi2, converged, bands)


def held_out_bands(run: Draws) -> tuple[list[Observation], list[HostArray]]:
    if not run.held_out[0]:
        raise ChibiError(f"{run.address} has no scans to predict: image with --hold-out 0.2")
    return run.held_out


class Candidate(NamedTuple):
    run: str
    score: float
    behind: float
    """How far its score is below the best."""
    behind_error: float
    """The standard error of that, from the differences scan by scan."""
    reduced_chi2: float
    converged: bool


@dataclass(frozen=True)
class Choice:
    candidates: list[Candidate]
    """The best first."""

    @property
    def best(self) -> str:
        return self.candidates[0].run

    @property
    def rivals(self) -> list[str]:
        """The other runs that the scans cannot tell from the best."""
        return [c.run for c in self.candidates[1:] if not c.behind > CLEAR_LEAD * c.behind_error]

    @property
    def converged(self) -> bool:
        return all(each.converged for each in self.candidates)

    def table(self) -> list[list[str]]:
        """Text, with the headings first."""
        return [["Run", "Score", "Behind the best", "Reduced χ²", "Converged"]] + [
            [run, f"{score:.1f}", f"{gap:.1f} ± {error:.1f}", f"{chi2:.2f}", "yes" if ok else "NO"]
            for run, score, gap, error, chi2, ok in self.candidates
        ]

    def findings(self) -> Iterator[str]:
        lead = f"{CLEAR_LEAD:g} standard errors"
        if self.rivals:
            yield f"{self.best} predicts best, but leads {', '.join(self.rivals)} by under {lead}."
        else:
            yield f"{self.best} predicts best, by over {lead}."
        if not self.converged:
            yield "NOT CONVERGED: the order may change when every run has converged."

    def to_json(self) -> dict[str, Any]:
        rows = [c._asdict() | {"behind_error": _finite(c.behind_error)} for c in self.candidates]
        return {"best": self.best, "rivals": self.rivals, "converged": self.converged, "runs": rows}


def ranked(found: list[tuple[str, HeldOutScore]]) -> Choice:
    found.sort(key=lambda pair: -pair[1].score)
    best = found[0][1].scan_scores
    return Choice(
        [
            Candidate(
                name,
                each.score,
                *total_with_error(best - each.scan_scores),
                each.reduced_chi2,
                each.converged,
            )
            for name, each in found
        ]
    )


def require_same_scans(first: Draws, second: Draws) -> None:
    """σ may differ: a score is a density of the same numbers, so it judges added noise too."""
    ours, theirs = (
        np.concatenate([band.visibility for band in held_out_bands(run)[0]])
        for run in (first, second)
    )
    if ours.shape != theirs.shape or not np.allclose(ours, theirs, rtol=1e-6, atol=0):
        raise ChibiError(
            f"{first.address} and {second.address} held out different data: give both "
            "the same files, selection, --average and --hold-out"
        )


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
