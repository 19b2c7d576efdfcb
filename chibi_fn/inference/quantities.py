"""From the sampler's positions to what is stored of a draw."""

from collections import Counter

from chibi_fn.backend import Array, namespace, sum_of_products
from chibi_fn.model.hyperparameters import Hyperparameters
from chibi_fn.model.hyperpriors import scalars_of
from chibi_fn.model.outer_flux import total_flux
from chibi_fn.model.posterior import Posterior
from chibi_fn.model.sky import Maps


def quantities(posterior: Posterior, position: Array) -> dict[str, Array]:
    """By their paths in a run, each `[chains, ...]`."""
    xp, variables = namespace(position), posterior.variables(position)
    maps, comparison, _ = posterior.predict(variables)
    hyper, sites = variables.hyper, comparison.gains.shape[-1] // 2
    phase = comparison.gains[:, sites:]
    count = posterior.band_rows[-1].stop
    first, second = comparison.residual[:, :count], comparison.residual[:, count : 2 * count]
    chi2 = [
        sum(sum_of_products(part[:, rows], part[:, rows]) for part in (first, second))
        / posterior.instrument.degrees(rows)
        for rows in posterior.band_rows
    ]
    sky = _maps(posterior, maps) | _scalars(posterior, hyper)
    if posterior.spec.has_outer_flux:
        sky["total_flux"] = total_flux(maps.bands, hyper, posterior.large_scale)[0]
    return {
        **{f"posterior/{name}": each for name, each in sky.items()},
        "posterior/gain_amplitude": xp.exp(comparison.gains[:, :sites]),
        "posterior/gain_phase": xp.atan2(xp.sin(phase), xp.cos(phase)),
        "sample_stats/reduced_chi2": xp.stack(chi2, axis=-1),
    }


def _maps(posterior: Posterior, maps: Maps) -> dict[str, Array]:
    xp, chains = namespace(maps.reference), maps.reference.shape[0]
    found = {"intensity": xp.reshape(maps.reference, (chains, *posterior.shape))}
    spectral = xp.reshape(maps.spectral, (chains, posterior.spec.order, *posterior.shape))
    if posterior.spec.law is None:
        return found | {"alpha": spectral}
    for n, each in enumerate(posterior.spec.maps):
        found[each.name] = xp.exp(spectral[:, n, ...]) if each.logarithmic else spectral[:, n, ...]
    return found


def _scalars(posterior: Posterior, hyper: Hyperparameters[Array]) -> dict[str, Array]:
    found, used = {}, Counter[str]()
    for scalar in scalars_of(posterior.spec, len(posterior.band_rows)):
        entries = slice(used[scalar.group], used[scalar.group] + len(scalar.priors))
        used[scalar.group] = entries.stop
        if scalar.link is None:
            assert posterior.template is not None
            values = posterior.template.values(hyper.template)[0][:, entries]
        else:
            values = scalar.link(getattr(hyper, scalar.group)[:, entries])
        values = values % scalar.period if scalar.period else values
        found[scalar.name] = values if scalar.dimension else values[:, 0]
    return found
