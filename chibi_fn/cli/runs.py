"""`chibi image`, `resume`, `summary` and `demo`."""

import json
import shlex
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from chibi_fn.cli import options
from chibi_fn.cli.imaging_options import imaging_options, max_time
from chibi_fn.cli.settings_file import image_arguments, settings_file
from chibi_fn.reporting.verdict import summary_lines

if TYPE_CHECKING:
    from chibi_fn.analysis.verdict.summary import Summary


def _execution(command: Callable[..., None]) -> Callable[..., None]:
    return max_time(options.scheduler(options.workers(options.quiet(command))))


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1)
@click.option("--out", metavar="RUN.zarr", help="A new folder or URL for the run.")
@click.option("--dry-run", is_flag=True, help="Show the plan and its cost, and write nothing.")
@settings_file
@imaging_options
@_execution
def image(
    files: tuple[str, ...],
    out: str | None,
    dry_run: bool,
    settings_path: str | None,
    quiet: bool,
    **settings: Any,
) -> None:
    """Sample the image, spectral maps and gains of UVFITS files."""
    if out is None and not dry_run:
        raise click.UsageError("Missing option '--out'.")
    from chibi_fn.execution.forecast import plan_image
    from chibi_fn.execution.imaging import image

    given = image_arguments(files, settings_path, settings)
    if dry_run or out is None:
        planned = {name: given[name] for name in given.keys() - {"max_time", "scheduler"}}
        click.echo("\n".join(plan_image(**planned).lines()))
        return
    with _saying_how_to_resume(out, settings, ("scheduler", "workers")):
        _print(image(out=out, progress=not quiet, **given))


@click.command()
@click.argument("run", metavar="RUN.zarr")
@click.option("--draws", type=int, help="Extend the run to this many draws per chain in all.")
@click.option("--ess", type=int, help="Go on until it converges with this many effective draws.")
@_execution
def resume(run: str, quiet: bool, **settings: Any) -> None:
    """Continue a run from wherever it stopped."""
    from chibi_fn.execution.imaging import resume

    with _saying_how_to_resume(run, settings, ("draws", "ess", "scheduler", "workers")):
        _print(resume(run, progress=not quiet, **settings))


@click.command()
@click.argument("run", metavar="RUN.zarr")
@options.as_json
def summary(run: str, as_json: bool) -> None:
    """Say how well a run fits, and whether it has converged."""
    from chibi_fn.execution.judging import summarise

    if as_json:
        click.echo(json.dumps(summarise(run).to_json(), indent=2))
    else:
        _print(summarise(run))


@click.command()
@click.option("--out", metavar="DIR", default="chibi-demo", show_default=True, help="A new folder.")
@options.workers
@options.quiet
def demo(out: str, workers: int | None, quiet: bool) -> None:
    """Simulate a source at two bands, image it, and draw truth beside result."""
    from chibi_fn.demo import demo

    picture, result = demo(out, workers=workers, progress=not quiet)
    _print(result)
    click.echo(f"Picture: {picture}")


def _print(result: "Summary") -> None:
    click.echo("\n".join(summary_lines(result)))


@contextmanager
def _saying_how_to_resume(
    run: str, settings: dict[str, Any], repeated: tuple[str, ...]
) -> Iterator[None]:
    from chibi_fn.execution.dask.local_cluster import JobStopped
    from chibi_fn.io.run import is_run

    given = (f"--{name}={settings[name]}" for name in repeated if settings[name] is not None)
    advice = f"To continue: {shlex.join(['chibi', 'resume', run, *given])}"
    try:
        yield
    except JobStopped as error:
        raise click.ClickException(f"{error}. {advice}") from error
    except KeyboardInterrupt:
        click.echo(f"\nStopped. {advice if is_run(run) else 'Nothing was written.'}", err=True)
        raise SystemExit(128 + signal.SIGINT) from None
