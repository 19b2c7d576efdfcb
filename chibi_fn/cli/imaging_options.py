"""The options of `chibi image`. Their defaults are those of `ImagingOptions`."""

from collections.abc import Callable
from functools import partial, reduce

import click


def _gain_priors(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, float]:
    pairs = (each.rpartition("=") for text in given for each in text.split(","))
    try:
        return {station.strip() or "*": float(width) for station, _, width in pairs}
    except ValueError as error:
        raise click.BadParameter("give a number, or STATION=NUMBER such as LM=1") from error


def _names(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> list[str]:
    return [name for text in given for name in text.replace(",", " ").split()]


def _table(_: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    pairs = [text.partition("=")[::2] for text in given]
    if not all(map(all, pairs)) or len(dict(pairs)) < len(pairs):
        raise click.BadParameter(f"write each name once, as {option.metavar}")
    return {name.strip(): value for name, value in pairs}


_each = partial(click.option, multiple=True, callback=_table)
_angle = partial(click.option, metavar="ANGLE")
_time = partial(click.option, metavar="TIME")
_number = partial(click.option, type=float)
_whole = partial(click.option, type=int)

_OPTIONS = (
    click.option("--source", metavar="NAME", help="The source, in a file that has several."),
    _whole("--subarray", help="The subarray, in a file that has several."),
    _whole("--setup", help="The frequency set-up, in a file that has several."),
    click.option("--bands", type=click.Choice(["auto", "file", "if"]), help="What makes a band."),
    click.option(
        "--merge-epochs/--no-merge-epochs",
        default=None,
        help="Image data as one sky, however far apart their dates.",
    ),
    click.option("--uv-min", metavar="LENGTH", help="Drop shorter baselines, as 0.1Glambda."),
    click.option("--uv-max", metavar="LENGTH", help="Drop longer baselines."),
    click.option(
        "--exclude-stations", metavar="A,B", multiple=True, callback=_names, help="Drop stations."
    ),
    _time("--average", help="A time such as 30s, scan or none."),
    _number("--noise", help="Fraction of each amplitude to add to its noise."),
    _number(
        "--noise-scale",
        help="Factor on every σ, where weights are not 1/variance.  [default: measured]",
    ),
    _number(
        "--hold-out",
        metavar="SHARE",
        help="Leave this share of the scans out of the fit, for `chibi check` to predict.",
    ),
    _angle("--fov", help="Field of view: 150uas, or 20mas,10mas for width and height."),
    click.option("--pixels", metavar="N", help="Pixels across: 64, or 128x64."),
    click.option("--centre", metavar="EAST,NORTH", help="Middle of the field, as -4mas,-2mas."),
    click.option("--pixel-shape", type=click.Choice(["point", "square", "bspline"])),
    click.option(
        "--flux", metavar="JY", help="Flux at the reference frequency.  [default: fitted]"
    ),
    _number("--flux-prior", help="Fit the flux, with this deviation of its logarithm."),
    _angle("--mean-fwhm", help="Width of the Gaussian mean image."),
    _whole("--order", help="Spectral terms: 0 none, 1 index, 2 curvature too."),
    click.option("--ref-freq", metavar="FREQ", help="Reference frequency.  [default: lowest band]"),
    _number(
        "--alpha-offset-prior", help="Deviation of each spectral map's constant.  [default: 1]"
    ),
    _number("--alpha-scale-prior", help="Fit each spectral map's σ, with this half-normal scale."),
    click.option(
        "--law",
        metavar="NAME[:VALUES]",
        help="In place of the polynomial: self-absorbed, modified-black-body or "
        "lines:230.538GHz,fwhm=5km/s.",
    ),
    click.option("--template", metavar="NAME", help="A template of `chibi fit` as the mean image."),
    click.option("--mean-image", metavar="FILE", help="A FITS image as the mean image."),
    click.option("--raster/--no-raster", default=None, help="Without it, fit the template alone."),
    _each("--fix", metavar="NAME=VALUE", help="Hold a template's parameter: ellipticity=0."),
    _each("--bound", metavar="NAME=LOW:HIGH", help="Limit one: diameter=30uas:60uas."),
    _angle("--large-scale", help="Add a Gaussian of this FWHM for the shortest baselines."),
    _each(
        "--total-flux",
        metavar="FREQ=JY+-ERROR",
        help="A measured flux of the whole source: 8.1GHz=2.45+-0.05. Repeatable.",
    ),
    _each(
        "--prior",
        metavar="NAME=PRIOR",
        help="Replace a scalar's prior: diameter=normal:42uas,3uas. Repeatable.",
    ),
    click.option("--gains/--no-gains", default=None, help="Fit station gains.  [default: gains]"),
    click.option(
        "--gain-prior",
        metavar="[STATION=]WIDTH",
        multiple=True,
        callback=_gain_priors,
        help="Deviation of ln(gain amplitude), as LM=1. Repeatable.  [default: 0.2]",
    ),
    _time("--gain-interval", help="How long a gain holds.  [default: scan]"),
    _time("--gain-timescale", help="Correlate gain amplitudes over this time, as 2h."),
    click.option("--closures/--no-closures", default=None, help="Fit closure quantities only."),
    click.option(
        "--phase-transfer/--no-phase-transfer", default=None, help="Share delays across bands."
    ),
    _angle(
        "--delay-step", help="A delay's change per segment, at the lowest band.  [default: 180deg]"
    ),
    _angle("--phase-drift", help="A band's drift in phase in an hour.  [default: 10deg]"),
    _number("--flux-error", help="Error of each band's flux scale.  [default: 0.05]"),
    click.option(
        "--centring",
        type=click.Choice(["pin", "core", "centroid"]),
        help="Hold the core in place, or align the draws on the core or the centroid.",
    ),
    _whole("--chains", help="[default: 4]"),
    _whole("--warmup", help="Warm-up steps per chain.  [default: 200]"),
    _whole("--draws", help="Draws per chain.  [default: until converged]"),
    _whole("--seed", help="[default: 0]"),
    click.option("--backend", type=click.Choice(["numpy", "cupy", "jax"]), help="Array library."),
    _whole("--batch", help="Chains that advance together.  [default: 1; all on a GPU]"),
    click.option("--precision", type=click.Choice(["float32", "float64"])),
)

max_time = _time("--max-time", help="Stop after this long.  [default: 1h, without --draws]")


def imaging_options(command: Callable[..., None]) -> Callable[..., None]:
    return reduce(lambda decorated, option: option(decorated), reversed(_OPTIONS), command)
