"""`chibi core-shift`, `check` and `choose`."""

import json
from typing import Any

import click

from chibi_fn.cli import options
from chibi_fn.cli.results import BEAMS, run_argument, say_verdict


@click.command("core-shift")
@run_argument
@click.option("--beam", metavar="BEAM", help=f"The common resolution: {BEAMS}.")
@click.option("--core", metavar="EAST,NORTH", help="Near the core, if it is not the brightest.")
@click.option("--core-radius", metavar="ANGLE", help="What is optically thick.  [default: a beam]")
@click.option("--jet", metavar="SHAPE", default="all", help="Register on this region alone.")
@options.as_json
def core_shift(run: str, as_json: bool, **choices: Any) -> None:
    """Measure the core's shift between bands, with the jet registered."""
    from chibi_fn.reporting.results import open_results
    from chibi_fn.reporting.studies import measure_core_shift

    results = open_results(run)
    _print(measure_core_shift(results, **choices), as_json)
    say_verdict(results.summary)


@click.command()
@run_argument
@options.as_json
def check(run: str, as_json: bool) -> None:
    """Test the fit by station, baseline and scan, and on any scans held out."""
    from chibi_fn.reporting.results import open_results
    from chibi_fn.reporting.studies import check_fit

    results = open_results(run)
    _print(check_fit(results), as_json)
    say_verdict(results.summary)


@click.command()
@click.argument("runs", metavar="RUN.zarr...", nargs=-1, required=True)
@options.as_json
def choose(runs: tuple[str, ...], as_json: bool) -> None:
    """Rank runs of different models by how well they predict held-out scans."""
    from chibi_fn.reporting.studies import choose_model

    _print(choose_model(runs), as_json)


def _print(result: Any, as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(result.to_json(), indent=2))
        return
    rows = result.table()
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    click.echo("\n".join([*lines, *result.findings()]))
