"""`summarise`: a stored run's verdict."""

from dataclasses import replace
from os import PathLike

from chibi_fn.analysis.detection.evidence import CONFIDENCE, weigh_evidence
from chibi_fn.analysis.verdict.summary import Summary, judged
from chibi_fn.backend import HostArray
from chibi_fn.io.run import Run, open_run
from chibi_fn.planning.detection import stored_evidence


def summarise(path: str | PathLike[str]) -> Summary:
    """Works on a run that is unfinished or still going."""
    return summary_of(open_run(path))


def summary_of(run: Run, centres: HostArray | None = None) -> Summary:
    """With what was found of the inputs as the run was planned."""
    plan = run.description
    found = judged(run, plan.draws, centres, plan.ess)
    # Composed models and earlier releases store none.
    evidence = stored_evidence(plan.decisions) or weigh_evidence(
        run.given[0], is_calibrated=run.model.is_calibrated
    )
    if evidence.flux_limit is not None:
        found = _undetected(found, evidence.flux_limit, is_composed=not plan.options)
    return replace(
        found,
        warnings=plan.warnings + found.warnings,
        dates=plan.dates,
        remarks=plan.remarks,
        detection=evidence.reason,
    )


def _undetected(found: Summary, limit: float, *, is_composed: bool) -> Summary:
    """The built-in model's parameters, and doubts about its image, then describe only its prior."""
    found = replace(found, detected=False, flux_limit_jy=limit, flux_limit_confidence=CONFIDENCE)
    return found if is_composed else replace(found, parameters={}, fixed=[], warnings=[])
