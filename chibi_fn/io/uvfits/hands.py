"""Stokes I from the parallel hands of circular or linear feeds."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.errors import ChibiError

STOKES_I, RR, LL, XX, YY = 1, -1, -2, -5, -6
Hands: TypeAlias = dict[int, tuple[HostArray, HostArray]]
"""Visibility and weight [row, IF, channel] by Stokes code, both zero where flagged."""


class StokesI(NamedTuple):
    visibility: HostArray
    weight: HostArray
    remarks: list[str]


def stokes_i(hands: Hands) -> StokesI:
    """RR and LL are each I, and are weighted. XX and YY are I ± Q, and so count equally."""
    estimates = [hand for code, hand in hands.items() if code not in (XX, YY)]
    linear, remarks = _from_linear([hands[code] for code in (XX, YY) if code in hands])
    total: Any = sum(weight for _, weight in estimates + linear)
    weighted: Any = sum(visibility * weight for visibility, weight in estimates + linear)
    weighted /= np.where(total > 0, total, 1.0)
    return StokesI(weighted, total, remarks)


def _from_linear(
    hands: list[tuple[HostArray, HostArray]],
) -> tuple[list[tuple[HostArray, HostArray]], list[str]]:
    held = sum(np.count_nonzero(weight) for _, weight in hands)
    if len(hands) == 2:
        (xx, first), (yy, second) = hands
        weight = 4 * first * (second / np.where(second > 0, first + second, 1.0))
        if paired := np.count_nonzero(weight):
            lone = held - 2 * paired
            remark = f"{lone:,} visibilities are left out, since only one of XX and YY is usable"
            return [((xx + yy) / 2, weight)], [remark] if lone else []
    remark = "only one of XX and YY is usable, so the image includes the linear polarisation Q"
    return hands, [remark] if held else []


def require_one_kind_of_feed(hands: Hands, feeds: dict[str, str]) -> None:
    """Between a linear and a circular feed, the parallel hands are not Stokes I."""
    linear, circular = (
        [name for name, feed in feeds.items() if feed in letters]
        for letters in (("X", "Y", "H", "V"), ("R", "L"))
    )
    if not (RR in hands or LL in hands):
        linear = [name for name in feeds if name not in circular]
    else:
        circular = [name for name in feeds if name not in linear]
    if linear and circular and STOKES_I not in hands:
        fewer, kind, other = (linear, "linear", "circular")
        if len(circular) < len(linear):
            fewer, kind, other = (circular, "circular", "linear")
        raise ChibiError(
            f"the antenna table gives {kind} feeds to {', '.join(sorted(fewer))} and {other} "
            "feeds to the rest, and Stokes I cannot be read from such baselines: convert them "
            "(with PolConvert, say) or flag them, or correct POLTYA if that has been done"
        )
