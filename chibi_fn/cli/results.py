"""`chibi export`, `report` and `settings`."""

from typing import TYPE_CHECKING, Any

import click

from chibi_fn.cli import options
from chibi_fn.reporting.verdict import verdict_lines

if TYPE_CHECKING:
    from chibi_fn.analysis.verdict.summary import Summary

run_argument = click.argument("run", metavar="RUN.zarr")
BEAMS = "fit, a width such as 20uas, or MAJOR,MINOR,ANGLE"


@click.command()
@run_argument
@click.argument("folder", metavar="DIR")
@click.option("--beam", metavar="BEAM", help=f"Also restore, in Jy/beam: {BEAMS}.")
@click.option("--cube", metavar="FREQS", help="A cube: 8GHz,15GHz,22GHz or 8GHz:22GHz:15.")
@click.option("--draws", type=int, default=0, help="This many single draws, a FITS file each.")
@click.option("--uvfits", is_flag=True, help="The self-calibrated data of each band.")
@click.option(
    "--region",
    "regions",
    metavar="[NAME=]SHAPE",
    multiple=True,
    help="Flux and spectral index in all, circle:EAST,NORTH,RADIUS, "
    "box:EAST,NORTH,WIDTH,HEIGHT[,ANGLE] or ellipse:EAST,NORTH,MAJOR,MINOR,ANGLE. Repeatable.",
)
@click.option("--ridge", is_flag=True, help="Brightness and spectral index along the jet.")
@click.option(
    "--ridge-through",
    metavar="EAST,NORTH",
    multiple=True,
    help="The same along your own line: give each of its points.",
)
@click.option("--overwrite", is_flag=True, help="Replace the files of an earlier export.")
def export(run: str, folder: str, ridge: bool, ridge_through: tuple[str, ...], **more: Any) -> None:
    """Write FITS maps, gains and, if asked, cubes, draws, UVFITS and fluxes."""
    from chibi_fn.reporting.export import export

    say_verdict(export(run, folder, ridge=ridge_through or ridge, **more))


@click.command()
@run_argument
@click.option("--out", metavar="PAGE.html", default="report.html", show_default=True)
@click.option("--beam", metavar="BEAM", default="fit", help=f"For restored maps: {BEAMS}.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier page.")
@options.quiet
def report(run: str, out: str, quiet: bool, **more: Any) -> None:
    """Write one HTML page with the images, the fit and the verdict."""
    from chibi_fn.reporting.page import report

    say_verdict(report(run, out, progress=not quiet, **more))


@click.command()
@run_argument
def settings(run: str) -> None:
    """Print a run's settings as TOML, for `chibi image --settings`."""
    from chibi_fn.planning.settings import run_settings

    click.echo(run_settings(run).encode(), nl=False)


def say_verdict(summary: "Summary") -> None:
    click.echo("\n".join(verdict_lines(summary)), err=True)
