"""Lists as the verdict words them."""

from collections.abc import Sequence


def chains_text(numbers: Sequence[int]) -> str:
    return f"chain{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
