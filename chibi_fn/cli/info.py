"""`chibi info`."""

import json
import math
from collections.abc import Iterator
from typing import Any

import click

from chibi_fn.cli import options
from chibi_fn.data.dates import time_text


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@options.as_json
def info(files: tuple[str, ...], as_json: bool) -> None:
    """Describe the Stokes I data of UVFITS files."""
    from chibi_fn.io.uvfits import describe_uvfits

    described = [describe_uvfits(path) for path in files]
    if as_json:
        click.echo(json.dumps(described, indent=2))
    else:
        click.echo("\n\n".join("\n".join(_lines(each)) for each in described))


def _lines(facts: dict[str, Any]) -> Iterator[str]:
    shortest, longest = facts["min_baseline_wavelengths"], facts["max_baseline_wavelengths"]
    rows = {
        "Sources": ", ".join(facts["sources"]),
        "Position": _positions(facts["bands"]),
        "Time": f"{time_text(facts['start_mjd'])} to {time_text(facts['end_mjd'])}",
        "Stations": f"{len(facts['stations'])}: {' '.join(facts['stations'])}",
        "Visibilities": f"{facts['n_visibilities']:,}",
        "Baselines": f"{_scaled(shortest, 'lambda')} to {_scaled(longest, 'lambda')}",
        "Resolution": _resolution(longest),
        "Median": f"amplitude {facts['median_amplitude_jy']:.3g} Jy, "
        f"noise {facts['median_sigma_jy']:.3g} Jy",
    }
    if flagged := facts["n_flagged_by_table"]:
        rows["Visibilities"] += f", of which the flag table removes {flagged:,}"
    yield facts["file"]
    yield from (f"  {label:<14}{text}" for label, text in rows.items())
    choices = [key for key in ("source", "subarray", "setup") if len(facts[f"{key}s"]) > 1]
    yield from (f"  {'Band':<14}{_band(band, choices)}" for band in facts["bands"])
    yield from (f"  {'Remark':<14}{remark}" for remark in facts["remarks"])


def _band(band: dict[str, Any], choices: list[str]) -> str:
    text = (
        f"{_scaled(band['frequency_hz'], 'Hz', digits=5)}: "
        f"{band['n_visibilities']:,} visibilities in {band['n_scans']} scan(s)"
    )
    return "  ".join([text, *(f"--{key} {band[key]}" for key in choices)])


def _positions(bands: list[dict[str, Any]]) -> str:
    """Each source's phase centre, to about a microarcsecond."""
    places = {
        band["source"]: f"{_sexagesimal(band['ra_deg'] / 15, 7)} "
        f"{'-' if band['dec_deg'] < 0 else '+'}{_sexagesimal(abs(band['dec_deg']), 6)} (J2000)"
        for band in bands
    }
    texts = [f"{place}  {name}" if len(places) > 1 else place for name, place in places.items()]
    return f"\n{'':16}".join(texts)


def _sexagesimal(value: float, decimals: int) -> str:
    seconds, fraction = divmod(round(value * 3600 * 10**decimals), 10**decimals)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{fraction:0{decimals}}"


def _scaled(value: float, unit: str, digits: int = 3) -> str:
    power = sum(value >= 999.5 * 1000**step for step in range(3))
    return f"{value / 1000**power:.{digits}g} {('', 'k', 'M', 'G')[power]}{unit}"


def _resolution(longest: float) -> str:
    if longest == 0:
        return "none"
    microarcseconds = math.degrees(1 / longest) * 3.6e9
    power = sum(microarcseconds >= 999.5 * 1000**step for step in range(2))
    return f"{microarcseconds / 1000**power:.3g} {('uas', 'mas', 'arcsec')[power]}"
