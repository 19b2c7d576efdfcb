"""Settings as TOML."""

import os.path
import tomllib
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import tomli_w

from chibi_fn.errors import ChibiError

MAX_BYTES = 2**16


def at_home(path: str | PathLike[str]) -> str:
    """With `~` expanded, as a shell would. Unlike pathlib, this leaves any other name as it is."""
    return os.path.expanduser(path)  # noqa: PTH111


def read_toml(path: str | PathLike[str]) -> dict[str, Any]:
    try:
        with Path(at_home(path)).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ChibiError(f"is over the limit of {MAX_BYTES:,} bytes for settings")
        return tomllib.loads(data.decode("utf-8-sig"))
    except OSError as error:
        raise ChibiError(f"cannot be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise ChibiError("is not UTF-8 text: save it as UTF-8") from error
    except (ValueError, RecursionError) as error:
        raise ChibiError(
            f'is not TOML: {error}. Write lines such as fov = "150uas" and noise = 0.02, with '
            "straight quotes around text, and 'single quotes' around a path with backslashes"
        ) from error


def toml_text(settings: Mapping[str, Any], comments: Iterable[str]) -> str:
    """Whatever a comment holds, it stays one line of comment."""
    lines = ("".join(c if c.isprintable() else "?" for c in each) for each in comments)
    text = "".join(f"# {line}\n" for line in lines) + "\n" + tomli_w.dumps(settings)
    return text.encode(errors="replace").decode()
