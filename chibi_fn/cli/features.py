"""`chibi fit`, `chibi rex` and `chibi stack`."""

import json
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import click

from chibi_fn.cli import options

SOME_IMAGES_FAILED = 3


def _together(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda command: reduce(lambda inner, each: each(inner), reversed(decorators), command)


_inputs = click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
_reading = _together(
    click.option("--fov", help="Regrid to this field of view, such as 128uas."),
    click.option("--pixels", type=int, help="Regrid to this many pixels across."),
    click.option("--freq", help="Take a run's draws at this frequency.  [default: its reference]"),
    click.option(
        "--orientation",
        type=click.Choice(["header", "east-left"]),
        help="How to read older Comrade files, whose header may mirror the sky.",
    ),
)
_table = click.option("--out", metavar="TABLE.csv", required=True, help="The table to make.")
_measuring = _together(
    click.option("--blur", help="Blur each image by this FWHM, such as 10uas."),
    click.option("--clip", default=0.0, help="Zero the pixels under this fraction of the peak."),
    _reading,
    click.option("--figures", metavar="DIR", help="Save figures in this folder."),
    options.backend,
    options.scheduler,
    options.workers,
    click.option(
        "--chunk", type=click.IntRange(min=1), help="Images per task.  [default: up to 64]"
    ),
    options.quiet,
    options.as_json,
)


def _assignments(_: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> Any:
    """NAME=VALUE, or NAME=LOW:HIGH for a bound."""
    found = {}
    for text in texts:
        name, _equals, value = text.partition("=")
        ends = tuple(value.split(":"))
        if not all(ends) or len(ends) != (2 if option.name == "bound" else 1) or name in found:
            raise click.BadParameter(f"write each name once, as {option.metavar}, not {text!r}")
        found[name] = ends if option.name == "bound" else value
    return found


@click.command()
@_inputs
@_table
@click.option(
    "--template", default="ring", show_default=True, help="A name, or a sum: disk+constant."
)
@click.option(
    "--divergence",
    default="bhattacharyya",
    show_default=True,
    help="Or kl, renyi:ORDER, least-squares or nxcorr.",
)
@click.option(
    "--fix",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_assignments,
    help="Hold a parameter: diameter=42uas.",
)
@click.option(
    "--bound",
    metavar="NAME=LOW:HIGH",
    multiple=True,
    callback=_assignments,
    help="Limit a parameter: slash_angle=90deg:270deg.",
)
@click.option("--template-image", metavar="FILE", help="The FITS file of the template `image`.")
@click.option("--seed", default=0, show_default=True, help="Of the search.")
@click.option("--effort", default=1, show_default=True, help="Widen the global search.")
@_measuring
def fit(**arguments: Any) -> None:
    """Fit a template to each image of FITS files, folders, stacks or runs (VIDA).

    Repeat an interrupted command to continue it. Only rows whose status is ok are summarised. The
    exit status is 3 if any image failed, or if the template describes none.

    \b
    Templates: ring (general-ring+constant), double, general-ring, gaussian-ring,
    slashed-ring, elliptical-ring, tida-ring, cosine-ring:N:M, stretched-ring:N:M,
    power-law-ring:M, johnson-ring:M, gaussian, round-gaussian, large-gaussian,
    disk, spiral, image, constant.
    """
    from chibi_fn.execution.features import fit_images

    _measure(fit_images, **arguments)


@click.command()
@_inputs
@_table
@click.option(
    "--floor-radius", help="How far rays reach, such as 50uas.  [default: 2.4 ring radii]"
)
@click.option(
    "--radial-noise",
    default=0.0,
    help="Fractional noise in the radius, taken out of the ellipticity.",
)
@_measuring
def rex(**arguments: Any) -> None:
    """Measure the ring in each image from the peaks along rays (REx).

    Repeat an interrupted command to continue it. The exit status is 3 if any image failed.
    """
    from chibi_fn.execution.features import rex_images

    _measure(rex_images, **arguments)


@click.command()
@_inputs
@click.option("--out", metavar="STACK.zarr", required=True, help="The stack to make.")
@_reading
@options.quiet
def stack(quiet: bool, **arguments: Any) -> None:
    """Gather images into a chunked Zarr stack."""
    from chibi_fn.execution.stacking import stack_images

    count = stack_images(progress=not quiet, **arguments)
    if not quiet:
        click.echo(f"Wrote {count:,} images to {arguments['out']}.", err=True)


def _measure(
    measure: Callable[..., Any], figures: str | None, quiet: bool, as_json: bool, **arguments: Any
) -> None:
    from chibi_fn.reporting.feature_report import figure_paths, save_figures, summarise_features

    if figures:
        figure_paths(figures)
    try:
        features = measure(progress=not quiet, **arguments)
    except KeyboardInterrupt:
        click.echo("\nStopped. Repeat the command to continue.", err=True)
        raise SystemExit(130) from None
    summary = summarise_features(features)
    click.echo(json.dumps(summary, indent=2) if as_json else "\n".join(_lines(summary)))
    for note in _notes(features.table, summary):
        click.echo(note, err=True)
    if figures:
        save_figures(features, figures)
    if summary["failed"] or (summary["wrong_template"] and not summary["ok"]):
        raise SystemExit(SOME_IMAGES_FAILED)


def _lines(summary: dict[str, Any]) -> Iterator[str]:
    from chibi_fn.reporting.feature_report import UNCONVERGED, coverage

    yield coverage(summary["images"], summary["left_out"])
    for run in summary["runs"]:
        verdict = f"{UNCONVERGED}: {'; '.join(run['failures'])}" if run["failures"] else "Converged"
        yield ". ".join([f"{run['path']}: {verdict}", *(f"But {each}" for each in run["warnings"])])
    if not summary["summarised"]:
        return
    if summary["runs"] and summary["left_out"]:
        yield "These figures hold only for the draws that are ok, not for the whole posterior."
    width = max(map(len, summary["features"]))
    yield " " * width + "".join(f"{each:>12}" for each in ("mean", "std", "16%", "median", "84%"))
    for name, spread in summary["features"].items():
        cells = ("-" if value is None else f"{value:.5g}" for value in spread.values())
        yield f"{name:<{width}}" + "".join(f"{cell:>12}" for cell in cells)


def _notes(table: Any, summary: dict[str, Any]) -> Iterator[str]:
    troubled = table.isel(image=table["status"].values != "ok")
    for name, status in zip(troubled["image"].values[:5], troubled["status"].values, strict=False):
        yield f"{click.format_filename(name)}: {status}"
    if flagged := summary["images"] - summary["ok"]:
        yield f"{flagged:,} not ok, of which {summary['failed']:,} failed: see the column status."
