"""The options of `chibi image`. They are declared in `ImagingOptions`."""

from collections.abc import Callable
from dataclasses import fields

import click

from chibi_fn.planning.options import ALL_STATIONS, OPTIONS, TYPES, ImagingOptions


def _gain_priors(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, float]:
    pairs = (each.rpartition("=") for text in given for each in text.split(","))
    try:
        return {station.strip() or ALL_STATIONS: float(width) for station, _, width in pairs}
    except ValueError as error:
        raise click.BadParameter("give a number, or STATION=NUMBER such as LM=1") from error


def _names(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> list[str]:
    return [name for text in given for name in text.replace(",", " ").split()]


def _table(_: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    pairs = [text.partition("=")[::2] for text in given]
    if not all(map(all, pairs)) or len(dict(pairs)) < len(pairs):
        raise click.BadParameter(f"write each name once, as {option.metavar}")
    return {name.strip(): value for name, value in pairs}


_NUMBERS = {int: int, int | None: int, float: float, float | None: float}
_CALLBACKS = {"exclude_stations": _names, "gain_prior": _gain_priors}

max_time = click.option(
    "--max-time", metavar="TIME", help="Stop after this long.  [default: 1h, without --draws]"
)


def imaging_options(command: Callable[..., None]) -> Callable[..., None]:
    """What is not typed stays None, so that a settings file can supply it."""
    for own in reversed(fields(ImagingOptions)):
        option, flag = OPTIONS[own.name], own.name.replace("_", "-")
        callback = _table if option.joint else _CALLBACKS.get(own.name)
        default = "" if callback or own.default is None else f"  [default: {own.default}]"
        if TYPES[own.name] is bool:
            default = f"  [default: {'' if own.default else 'no-'}{flag}]"
        command = click.option(
            f"--{flag}" + f"/--no-{flag}" * (TYPES[own.name] is bool),
            type=click.Choice(option.choices) if option.choices else _NUMBERS.get(TYPES[own.name]),
            default=None,
            metavar=option.metavar,
            multiple=bool(callback),
            callback=callback,
            help=option.help + " Repeatable." * bool(callback) + default,
        )(command)
    return command
