"""`chibi simulate`."""

from dataclasses import fields
from typing import Any

import click

from chibi_fn.errors import ChibiError

_EXAMPLES = """\b
Examples:
  chibi simulate --template ring --set diameter=42uas --set width=12uas \\
      --flux 0.6 --array EHT --freq 230GHz --freq 345GHz --out ring.uvfits
  chibi simulate jet.fits --alpha -0.7 --like real.uvf --out jet.uvfits
"""


@click.command(epilog=_EXAMPLES)
@click.argument("images", metavar="[IMAGE.fits]...", nargs=-1)
@click.option("--out", required=True, metavar="FILE", help="Several bands add their frequency.")
@click.option("--truth", is_flag=True, help="Also write each band's true image.")
@click.option("--template", metavar="NAME", help="A source such as ring or gaussian+disk.")
@click.option("--set", "values", multiple=True, metavar="NAME=VALUE", help="Of the template.")
@click.option("--fov", metavar="ANGLE", help="Of the template's grid.")
@click.option("--pixels", type=int, help="Along each side of the template's grid.")
@click.option("--flux", metavar="JY", help="Total flux.  [default: the image's; 1 for a template]")
@click.option(
    "--alpha",
    "spectral_maps",
    multiple=True,
    metavar="NUMBER|FITS",
    help="Spectral index; given again, curvature.  [default: 0]",
)
@click.option("--ref-freq", metavar="FREQ", help="[default: the image's, else the lowest band]")
@click.option(
    "--orientation",
    type=click.Choice(["header", "east-left"]),
    help="For an image whose header leaves east in doubt.",
)
@click.option(
    "--pixel-shape", type=click.Choice(["point", "square", "bspline"]), help="[default: point]"
)
@click.option("--like", multiple=True, metavar="UVFITS", help="Copy this file's rows and noise.")
@click.option("--source", help="Of a --like file that holds several.")
@click.option("--subarray", type=int, help="Likewise.")
@click.option("--setup", type=int, help="Likewise.")
@click.option("--array", metavar="NAME|CSV", help="VLBA, EHT, EHT2017, ngEHT, BHEX or a table.")
@click.option("--freq", "frequencies", multiple=True, metavar="FREQ", help="One for each band.")
@click.option("--bandwidth", metavar="FREQ", help="[default: 512MHz; 2GHz from 70 GHz up]")
@click.option("--stations", metavar="A,B,...", help="Use only these.")
@click.option("--target", help="M87, SgrA, OJ287, 3C273 or 3C279.  [default: the image's, or M87]")
@click.option("--ra", metavar="ANGLE", help="J2000, such as 12h30m49.4s or 187.7deg.")
@click.option("--dec", metavar="ANGLE", help="J2000, such as 12d23m28s or 12.39deg.")
@click.option("--date", help="Centre the track on this day's transit.  [default: 2017-04-11]")
@click.option("--start", metavar="UTC", help="Or start at a time such as 2017-04-11T01:00.")
@click.option("--duration", metavar="TIME", help="[default: 8h]")
@click.option("--scan-length", metavar="TIME", help="[default: 5min]")
@click.option("--scan-every", metavar="TIME", help="[default: 20min]")
@click.option("--integration", metavar="TIME", help="[default: one row per scan]")
@click.option("--nights", type=int, help="[default: 1]")
@click.option("--night-every", metavar="TIME", help="[default: 1d]")
@click.option("--min-elevation", metavar="ANGLE", help="[default: each station's; 10deg built in]")
@click.option("--opacity-factor", type=float, help="Multiplies every opacity.  [default: 1]")
@click.option(
    "--precession/--no-precession",
    default=None,
    help="In u and v.  [default: on, but for the EHT, whose files leave it out]",
)
@click.option("--gain-amplitude", default=0.0, show_default=True, help="Scatter of ln |gain|.")
@click.option("--gain-phase", metavar="ANGLE|uniform", help="Scatter of phase.  [default: none]")
@click.option("--gain-interval", metavar="TIME", help="Between new gains.  [default: a scan]")
@click.option("--gain-timescale", metavar="TIME", help="Correlates the amplitudes in time.")
@click.option("--delay-step", metavar="ANGLE", help="Adds delays that the bands share.")
@click.option("--phase-drift", metavar="ANGLE", help="Of each band in an hour.  [default: 10deg]")
@click.option("--noise/--no-noise", default=True, show_default=True, help="Thermal noise.")
@click.option("--threshold", default=0.0, show_default=True, help="Signal-to-noise to detect.")
@click.option("--coherence", metavar="TIME", help="Allowed for a detection.  [default: a scan]")
@click.option("--seed", default=0, show_default=True)
def simulate(out: str, truth: bool, **options: Any) -> None:
    """Observe FITS images or a template with an array, and write UVFITS."""
    from chibi_fn.execution.simulation import save_simulation, simulate_observations

    source, coverage = _source(options), _coverage(options)
    bands = simulate_observations(source, coverage, **options)
    paths = save_simulation(bands, out, truth=truth)
    for rows, sky in bands:
        click.echo(
            f"{rows.band_frequency / 1e9:.5g} GHz: {sky.pixels.sum():.3g} Jy, "
            f"{len(rows):,} visibilities from {' '.join(rows.stations)}",
            err=True,
        )
    click.echo("\n".join(map(str, paths)))


def _taken(options: dict[str, Any], *names: str) -> dict[str, Any]:
    """Remove `names` from the options, and return those that the user gave."""
    return {name: value for name in names if (value := options.pop(name)) not in (None, ())}


def _source(options: dict[str, Any]) -> Any:
    from chibi_fn.planning.true_sky import TemplateSource

    images, given = options.pop("images"), _taken(options, "template", "values", "fov", "pixels")
    if bool(images) == ("template" in given):
        raise ChibiError("give the source either as FITS images or as a --template")
    if images:
        _refuse(given, "--template")
        return images
    pairs = [text.partition("=") for text in given.pop("values", ())]
    if bad := [name for name, sign, _ in pairs if not sign]:
        raise ChibiError(f"--set needs NAME=VALUE, such as diameter=42uas, not {bad[0]!r}")
    return TemplateSource(values={name.strip(): value for name, _, value in pairs}, **given)


def _coverage(options: dict[str, Any]) -> Any:
    from chibi_fn.io.uvfits import read_uvfits
    from chibi_fn.planning.array_plan import ArrayPlan

    files, choice = options.pop("like"), _taken(options, "source", "subarray", "setup")
    plan = _taken(options, *(each.name for each in fields(ArrayPlan)))
    if bool(files) == ("array" in plan):
        raise ChibiError("give the coverage either as an --array or as files to be --like")
    if files:
        _refuse(plan, "--array")
        return [band for path in files for band in read_uvfits(path, **choice)]
    _refuse(choice, "--like")
    return ArrayPlan(**plan)


def _refuse(given: dict[str, Any], needed: str) -> None:
    for parameter in simulate.params:
        if parameter.name in given:
            raise ChibiError(f"{parameter.opts[0]} only has a meaning with {needed}")
