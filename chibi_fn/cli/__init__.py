"""The `chibi` command. It parses and prints; each command imports its workflow when it runs."""

import signal
from typing import Any

import click

from chibi_fn import __version__
from chibi_fn.cli.features import fit, rex, stack
from chibi_fn.cli.info import info
from chibi_fn.cli.results import export, report, settings
from chibi_fn.cli.runs import demo, image, resume, summary
from chibi_fn.cli.simulate import simulate
from chibi_fn.cli.studies import check, choose, core_shift
from chibi_fn.errors import ChibiError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        # A batch system's SIGTERM stops a job as Ctrl-C does.
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when the reader of stdout has gone.
        except (ChibiError, OSError) as error:
            raise click.ClickException(str(error)) from error
        finally:
            signal.signal(signal.SIGTERM, before)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="chibi")
def main() -> None:
    """Multi-frequency VLBI imaging with error bars, and features of the images."""


for _command in info, image, resume, summary, export, report, settings:
    main.add_command(_command)
for _command in check, choose, core_shift, fit, rex, stack, simulate, demo:
    main.add_command(_command)
