"""Whether two files of one track are its two polarisations, whose noise is independent."""

from chibi_fn.io.uvfits.groups import read_groups
from chibi_fn.io.uvfits.opening import FilePath, open_uvfits

_OPPOSITES = ([[-2], [-1]], [[-6], [-5]])
"""LL and RR, or YY and XX, as the Stokes axis numbers them."""


def hold_opposite_hands(first: FilePath, second: FilePath) -> bool:
    return sorted([_hands_with_data(first), _hands_with_data(second)]) in _OPPOSITES


def _hands_with_data(path: FilePath) -> list[int]:
    with open_uvfits(path) as units:
        return [code for code, (_, weight) in read_groups(units[0]).hands.items() if weight.any()]
