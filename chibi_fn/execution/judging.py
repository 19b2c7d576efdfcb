"""`summarise`: a stored run's verdict."""

from dataclasses import replace
from os import PathLike

from chibi_fn.analysis.verdict.summary import Summary, judged
from chibi_fn.backend import HostArray
from chibi_fn.io.run import Run, open_run


def summarise(path: str | PathLike[str]) -> Summary:
    """Works on a run that is unfinished or still going."""
    return summary_of(open_run(path))


def summary_of(run: Run, centres: HostArray | None = None) -> Summary:
    """With what was found of the inputs as the run was planned."""
    plan = run.description
    found = judged(run, plan.draws, centres, plan.ess)
    return replace(
        found, warnings=plan.warnings + found.warnings, dates=plan.dates, remarks=plan.remarks
    )
