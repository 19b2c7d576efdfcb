"""The paper's model, slow and obvious."""

import numpy as np
from scipy import stats

from chibi_fn.inference.pixels import maps
from chibi_fn.model.instrument.flux_scale import FluxScale
from chibi_fn.model.instrument.gain_layout import gain_sites
from chibi_fn.model.likelihood.pin import Pin
from scenes.problems import direct_sum


def dense_precision(ny, nx, sigma, rho):
    y, x = np.divmod(np.arange(ny * nx), nx)
    neighbours = np.abs(y[:, None] - y) + np.abs(x[:, None] - x) == 1
    return ((4 + 1 / rho**2) * np.eye(ny * nx) - neighbours) / sigma**2


def stored(posterior, positions):
    return {path.split("/")[1]: each for path, each in posterior.stored(positions).items()}


def assert_is_the_plain_density(posterior, positions):
    """Up to a constant."""
    draws = stored(posterior, positions)
    plain = [
        plain_log_density(posterior, own[0], {name: each[n] for name, each in draws.items()})
        for n, own in enumerate(maps(posterior, positions))
    ]
    np.testing.assert_allclose(np.diff(posterior(positions)[0]), np.diff(plain), atol=1e-4)


def plain_log_density(posterior, log_image, draw):
    """For one draw's stored quantities, over the logarithm of each positive scalar."""
    raster, grid = posterior.model.raster, posterior.model.grid
    floor, sigma, rho = draw["floor"], draw["sigma"], draw["rho"]
    gaussian = np.exp(-4 * np.log(2) * (grid.x**2 + grid.y[:, None] ** 2) / raster.mean.fwhm**2)
    mean = (1 - floor) * gaussian / gaussian.sum() + floor / grid.size
    delta = log_image - np.log(mean / (floor / grid.size))
    reference = draw["flux"] * mean * np.exp(delta) / np.sum(mean * np.exp(delta))
    offsets = draw.get("alpha_offset", np.empty(0))
    fields = [delta, *(draw.get("alpha", np.empty((0, 1, 1))) - offsets[:, None, None])]

    beam = 1 / np.hypot(posterior.rows.u, posterior.rows.v).max()
    rho_scale = -np.log(0.01) * beam / np.sqrt(grid.dx * grid.dy)
    total = np.log(floor * (1 - floor))
    for field, own_sigma, own_rho, scale in zip(
        fields, sigma, rho, [0.2] + [raster.scale_prior] * len(offsets), strict=True
    ):
        covariance = np.linalg.inv(dense_precision(grid.ny, grid.nx, own_sigma, own_rho))
        total += stats.multivariate_normal(cov=covariance).logpdf(field.ravel())
        total += stats.invgamma(1, scale=rho_scale).logpdf(own_rho) + np.log(own_rho)
        if scale:
            total += stats.halfnorm(scale=scale).logpdf(own_sigma) + np.log(own_sigma)
    for values, deviation in (
        (np.log(draw["flux"] / raster.flux), raster.flux_prior),
        (offsets, raster.offset_prior),
        (np.log(draw["flux_scale"]), posterior.model.find(FluxScale).error),
    ):
        total += np.sum(stats.norm(scale=deviation).logpdf(values)) if deviation else 0
    return total + _data_and_gains(posterior, reference, draw)


def _data_and_gains(posterior, reference, draw):
    rows, raster, grid = posterior.rows, posterior.model.raster, posterior.model.grid
    model, total = np.empty(len(rows), complex), 0
    for row, (u, v) in enumerate(zip(rows.u, rows.v, strict=True)):
        lever = np.log(rows.plane_frequencies[rows.plane[row]] / raster.reference_frequency)
        image = reference * np.exp(
            sum(a * lever ** (n + 1) for n, a in enumerate(draw.get("alpha", ())))
        )
        power = 4 if raster.pixel_shape == "bspline" else 0
        pixel = (np.sinc(u * grid.dx) * np.sinc(v * grid.dy)) ** power
        model[row] = draw["flux_scale"][rows.band[row]] * pixel * direct_sum(image, grid, u, v)[0]
    if pin := posterior.model.find(Pin):
        east, north = grid.x - pin.x, grid.y[:, None] - pin.y
        beam = 1 / np.hypot(posterior.rows.u, posterior.rows.v).max()
        seen = image * 2 ** -((east**2 + north**2) / beam**2)
        offsets = np.sum(seen * east) / grid.dx, np.sum(seen * north) / grid.dy
        total += stats.norm(scale=0.02).logpdf(offsets / seen.sum()).sum()
    if gains := posterior.model.gains:
        sites = gain_sites(rows)
        gain = draw["gain_amplitude"] * np.exp(1j * draw["gain_phase"])
        model = model * gain[sites.of_row[0]] * gain[sites.of_row[1]].conj()
        width = [gains.station_priors.get(name, 0.2) for name in sites.station]
        total += stats.norm(scale=width).logpdf(np.log(draw["gain_amplitude"])).sum()
        total += stats.vonmises(1 / np.pi**2).logpdf(draw["gain_phase"]).sum()
    return total - 0.5 * np.sum(np.abs((rows.measured[:, 0] - model) / rows.noise[:, 0]) ** 2)
