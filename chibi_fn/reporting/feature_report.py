"""Summaries and figures of a table of features."""

import math
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from chibi_fn.analysis.features import spread
from chibi_fn.backend import HostArray
from chibi_fn.errors import ChibiError
from chibi_fn.execution.ensemble_inputs import image_at, runs_in
from chibi_fn.execution.features import Features
from chibi_fn.execution.judging import summarise
from chibi_fn.images.template import render
from chibi_fn.vida.features import (
    FAILED,
    OK,
    WRONG_TEMPLATE,
    Column,
    TemplateFit,
    column_of,
    left_out,
    left_out_text,
)

UNCONVERGED = "The run has NOT converged, so these are not yet posterior error bars"
_NO_SOURCE = "no source is detected, so these features are those of the prior"


def summarise_features(features: Features) -> dict[str, Any]:
    """Counts by status, and each column's distribution over the rows that are `ok`.

    `left_out` counts the others by status. Angles have circular statistics. For a run this is the
    posterior, and `runs` says whether its chains had converged. Missing numbers are None, so the
    result is valid JSON.
    """
    statuses = features.table["status"].values
    ok = int(_is_ok(features).sum())
    return {
        "images": len(statuses),
        "ok": ok,
        "failed": sum(status.startswith(FAILED) for status in statuses),
        "wrong_template": sum(status.startswith(WRONG_TEMPLATE) for status in statuses),
        "summarised": ok,
        "left_out": left_out(statuses),
        "runs": [_verdict(address) for address in runs_in(features.sources)],
        "features": {
            column.name: {
                key: value if math.isfinite(value) else None
                for key, value in spread(values, column.period)._asdict().items()
            }
            for column, values in _ok_columns(features).items()
        },
    }


def _verdict(address: str) -> dict[str, Any]:
    try:
        found = summarise(address)
        failures, warnings = found.failures, found.warnings
        if not found.detected:
            warnings = [_NO_SOURCE, *warnings]
    except ChibiError as error:
        failures, warnings = [str(error)], []
    return {"path": address, "converged": not failures, "failures": failures, "warnings": warnings}


def plot_distributions(features: Features) -> Any:
    """A Matplotlib figure with a histogram of each column, over the rows that are `ok`."""
    from chibi_fn.reporting.plots.features import distributions_figure

    runs = [_verdict(address) for address in runs_in(features.sources)]
    statuses = features.table["status"].values
    warnings = [] if all(run["converged"] for run in runs) else [f"{UNCONVERGED}."]
    if any(_NO_SOURCE in run["warnings"] for run in runs):
        warnings.append(f"{_NO_SOURCE.capitalize()}.")
    if counts := left_out(statuses):
        warnings.append(coverage(len(statuses), counts))
    return distributions_figure(_ok_columns(features), " ".join(warnings))


def coverage(images: int, counts: Mapping[str, int]) -> str:
    """How many images a summary holds, and why it lacks the others."""
    ok = images - sum(counts.values())
    held = f"{ok:,} of {images:,} images" + ("" if ok else ": there is nothing to summarise")
    return f"{held}. {left_out_text(counts)}" if counts else held


def plot_fit(features: Features, row: int = 0) -> Any:
    """A Matplotlib figure of one image, its template and the residual, with cuts through them."""
    from chibi_fn.reporting.plots.features import fit_figure

    fit, found = features.job.measurement, features.table.isel(image=row)
    name, status = found["image"].item(), found["status"].item()
    if not isinstance(fit, TemplateFit) or status.startswith(FAILED):
        raise ChibiError(f"{name} has no fitted template")
    columns = {parameter.name: column_of(parameter) for parameter in fit.template.parameters}
    values = {key: found[column.name].item() * column.unit for key, column in columns.items()}
    image = features.job.prepared(image_at(features.sources, row % features.table.sizes["image"]))
    main = fit.template.prefixes[fit.template.main]
    direction = next((values[main + key] for key in _DIRECTIONS if main + key in values), 0.0)
    title = f"{name}: divergence {found['divergence'].item():.4g}, {status}"
    model = render(fit.template, values, image.grid)
    return fit_figure(image, model, (values[f"{main}x"], values[f"{main}y"]), direction, title)


_DIRECTIONS = ("slash_angle", "angle", "ellipticity_angle")


def figure_paths(folder: str | PathLike[str]) -> dict[str, Path]:
    """Where `save_figures` writes. Files that are there already are refused."""
    names = "distributions", "typical", "worst", "left_out"
    folder = Path(folder).expanduser()
    paths = {name: Path(folder, f"{name}.png") for name in names}
    for path in paths.values():
        if path.exists():
            raise ChibiError(f"{path} already exists: remove it, or choose another folder")
    Path(folder).mkdir(parents=True, exist_ok=True)
    return paths


def save_figures(features: Features, folder: str | PathLike[str]) -> None:
    """Write the distributions and, for a template, some of the fits.

    They are the `ok` ones of median and greatest divergence, and the first that was left out.
    """
    paths = figure_paths(folder)
    plot_distributions(features).savefig(paths["distributions"])
    if not isinstance(features.job.measurement, TemplateFit):
        return
    divergence, ok = features.table["divergence"].values, _is_ok(features)
    if ranked := sorted(np.flatnonzero(ok).tolist(), key=divergence.__getitem__):
        plot_fit(features, ranked[(len(ranked) - 1) // 2]).savefig(paths["typical"])
        plot_fit(features, ranked[-1]).savefig(paths["worst"])
    if others := np.flatnonzero(~ok & np.isfinite(divergence)).tolist():
        plot_fit(features, others[0]).savefig(paths["left_out"])


def _is_ok(features: Features) -> HostArray:
    return np.asarray(features.table["status"].values == OK)


def _ok_columns(features: Features) -> dict[Column, HostArray]:
    ok, columns = _is_ok(features), features.job.measurement.columns
    return {column: features.table[column.name].values[ok] for column in columns}
