"""`--settings` of `chibi image`."""

from typing import Any

import click

settings_file = click.option(
    "--settings",
    "settings_path",
    metavar="FILE.toml",
    help="Read options and inputs from a file. The command line wins over it.",
)


def image_arguments(
    files: tuple[str, ...], path: str | None, options: dict[str, Any]
) -> dict[str, Any]:
    """What was typed, over what the file at `path` says."""
    from chibi_fn.planning.settings import read_settings

    typed = {"inputs": list(files), **options}
    given = {name: value for name, value in typed.items() if value not in (None, [], {})}
    arguments = given if path is None else read_settings(path, **given)
    if not arguments.get("inputs"):
        raise click.UsageError("give FILE..., or inputs in a file of --settings")
    return arguments
