"""Chains that keep to different modes."""

from chibi_fn.analysis.verdict.convergence import widest_split
from chibi_fn.analysis.verdict.monitoring import Monitor
from chibi_fn.analysis.verdict.words import chains_text, listed


def modes(monitor: Monitor) -> str | None:
    """Which chains lie apart, and in what."""
    splits = [(widest_split(group.draws), group) for group in monitor.groups.values()]
    found = sorted(((s, g) for s, g in splits if s), key=lambda each: -each[0].separation)
    if not found:
        return None
    first, second = found[0][0].chains
    differences = (
        f"{group.name_of(split.quantity)} ("
        + " against ".join(
            f"{group.draws[n, :, split.quantity].mean():.3g}" for n in (first, second)
        )
        + ")"
        for split, group in found
        if split.chains in ((first, second), (second, first))
    )
    chi2 = monitor.run.read_all("sample_stats/reduced_chi2")
    return (
        f"the chains are in different modes: {chains_text(first)} and {chains_text(second)} "
        f"differ in {listed(list(differences))}, and have reduced χ² {chi2[first].mean():.3g} and "
        f"{chi2[second].mean():.3g}"
    )
