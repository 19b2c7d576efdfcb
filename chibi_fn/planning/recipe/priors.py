"""The user's priors, in place of those that the pieces declare."""

import difflib
from collections.abc import Sequence
from dataclasses import replace

from chibi_fn.data.visibilities import Visibilities
from chibi_fn.errors import ChibiError
from chibi_fn.model.composition import Model
from chibi_fn.model.parameters import Block
from chibi_fn.model.piece import Call
from chibi_fn.planning.options import ImagingOptions
from chibi_fn.planning.piece_text import parse_call


def with_priors(model: Model, rows: Visibilities, options: ImagingOptions) -> Model:
    table = [each for each in model.blocks(rows) if each.is_free]
    priors: dict[str, Call] = {}
    # An entry such as sigma[0] sorts after the whole array, and so wins over it.
    for name, text in sorted(options.prior.items()):
        block, entries = _named(name.strip().lower(), table)
        priors |= dict.fromkeys(entries, parse_call(text, block.unit))
    return replace(model, priors=priors)


def _named(name: str, table: Sequence[Block]) -> tuple[Block, list[str]]:
    for block in table:
        if block.name in (name, f"{name}_{block.unit}"):
            return block, block.entries
        if name in block.entries:
            return block, [name]
    known = [entry for block in table for entry in block.entries]
    like = difflib.get_close_matches(name, known) or known
    raise ChibiError(f"this model has no {name!r} to put a prior on. It has {', '.join(like)}")
