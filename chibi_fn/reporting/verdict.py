"""A run's summary in words."""

import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from chibi_fn.analysis.verdict.summary import Summary


def summary_lines(summary: "Summary") -> Iterator[str]:
    yield f"{summary.chains} chain(s), {summary.draws} of {summary.draws_planned} draws each"
    if summary.draws:
        flagged = {"divergences": summary.divergences, "saturated trees": summary.saturated_trees}
        width = 3 + max(map(len, [*summary.parameters, *summary.mixing, *flagged]))
        for frequency, chi2 in zip(summary.frequencies_hz, summary.reduced_chi2, strict=True):
            yield f"  {f'{frequency / 1e9:.5g} GHz':<{width}}reduced χ² {chi2:.3f}"
        for name, (rhat, ess, tail) in summary.mixing.items():
            yield f"  {name:<{width}}R-hat {rhat:.3f}, bulk ESS {ess:.0f}, tail ESS {tail:.0f}"
        for name, count in flagged.items():
            yield f"  {name:<{width}}{count} of {summary.chains * summary.draws} draws"
        for name, levels in summary.parameters.items():
            texts = _intervals(name, levels, summary.fixed)
            if name in ("gain_width", "gain_offset_width"):
                texts = map("{} {:.2g}".format, summary.stations, levels["median"])
            yield f"  {name:<{width}}{', '.join(texts)}"
    yield from verdict_lines(summary)


def limit_text(summary: "Summary") -> str:
    return (
        f"under {summary.flux_limit_jy:.2g} Jy, with {summary.flux_limit_confidence:.0%} confidence"
    )


def verdict_lines(summary: "Summary") -> Iterator[str]:
    if not summary.detected:
        yield f"NOT DETECTED: the flux is {limit_text(summary)}, as {summary.detection}."
    if summary.converged:
        yield "Converged."
    else:
        yield f"NOT CONVERGED: {'; '.join(summary.failures)}."
        yield f"Next: {_next_step(summary)}"
    yield from _precision(summary)
    yield from (f"WARNING: {warning}." for warning in summary.warnings)
    yield from (f"Note: {remark.removesuffix('.')}." for remark in summary.remarks)


def _precision(summary: "Summary") -> Iterator[str]:
    from chibi_fn.analysis.verdict.convergence import STANDARD_ESS, rhat_limit

    if (ess := summary.ess_wanted) < STANDARD_ESS:
        yield (
            f"Less than the standard was asked for: {ess} effective draws and R-hat under "
            f"{rhat_limit(ess):.4g}, not {STANDARD_ESS} and {rhat_limit(STANDARD_ESS):.4g}. For a "
            f"result to publish, use --ess {STANDARD_ESS}."
        )


def _next_step(summary: "Summary") -> str:
    from chibi_fn.analysis.verdict.convergence import has_mixed

    if summary.chains == 1:
        return "image again with --chains 4."
    if summary.in_different_modes:
        return (
            "more draws are unlikely to join them. The maps mix the modes by their shares of the "
            f"chains ({', '.join(f'{each:.0%}' for each in summary.modes)}), which are not their "
            "probabilities. Image again with another --seed and a longer --warmup; if the chains "
            "part again and fit alike, the data allow each mode."
        )
    if has_mixed(summary.worst_mixing, summary.ess_wanted):
        return "image again with a longer --warmup, which finds a safer step."
    if summary.path.startswith("memory://"):
        return "sample again with more draws, or with a longer max_time."
    more = "" if summary.draws < summary.draws_planned else f" --draws {2 * summary.draws}"
    return f"chibi resume {shlex.quote(summary.path)}{more}"


def _intervals(name: str, levels: dict[str, Any], fixed: list[str]) -> Iterator[str]:
    columns = (each if isinstance(each, list) else [each] for each in levels.values())
    for n, (low, median, high) in enumerate(zip(*columns, strict=True)):
        is_fixed = name in fixed or f"{name}[{n}]" in fixed
        yield f"{median:.3g}" + (" (fixed)" if is_fixed else f" ({low:.3g} to {high:.3g})")
