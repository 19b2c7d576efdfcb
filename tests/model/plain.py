"""The paper's model, slow and obvious."""

import numpy as np
from scipy import stats

from chibi_fn.model.instrument.gain_layout import gain_sites
from scenes.problems import direct_sum


def dense_precision(ny, nx, sigma, rho):
    y, x = np.divmod(np.arange(ny * nx), nx)
    neighbours = np.abs(y[:, None] - y) + np.abs(x[:, None] - x) == 1
    return ((4 + 1 / rho**2) * np.eye(ny * nx) - neighbours) / sigma**2


def plain_log_density(problem, log_image, draw):
    """For one draw's stored quantities, over the logarithm of each positive scalar."""
    spec, grid = problem.spec, problem.spec.grid
    floor, sigma, rho = draw["floor"], draw["sigma"], draw["rho"]
    gaussian = np.exp(-4 * np.log(2) * (grid.x**2 + grid.y[:, None] ** 2) / spec.mean_fwhm**2)
    mean = (1 - floor) * gaussian / gaussian.sum() + floor / grid.size
    delta = log_image - np.log(mean / (floor / grid.size))
    reference = draw["flux"] * mean * np.exp(delta) / np.sum(mean * np.exp(delta))
    offsets = draw.get("alpha_offset", np.empty(0))
    fields = [delta, *(draw["alpha"] - offsets[:, None, None])]

    beam = 1 / max(np.hypot(band.u, band.v).max() for band in problem.bands)
    rho_scale = -np.log(0.01) * beam / np.sqrt(grid.dx * grid.dy)
    total = np.log(floor * (1 - floor))
    for field, own_sigma, own_rho, scale in zip(
        fields, sigma, rho, [0.2] + [spec.spectral_scale_prior] * spec.order, strict=True
    ):
        covariance = np.linalg.inv(dense_precision(grid.ny, grid.nx, own_sigma, own_rho))
        total += stats.multivariate_normal(cov=covariance).logpdf(field.ravel())
        total += stats.invgamma(1, scale=rho_scale).logpdf(own_rho) + np.log(own_rho)
        if scale:
            total += stats.halfnorm(scale=scale).logpdf(own_sigma) + np.log(own_sigma)
    for values, deviation in (
        (np.log(draw["flux"] / spec.flux), spec.flux_prior),
        (offsets, spec.spectral_offset_prior),
        (np.log(draw["flux_scale"]), spec.flux_error),
    ):
        total += np.sum(stats.norm(scale=deviation).logpdf(values)) if deviation else 0
    return total + _data_and_gains(problem, reference, draw)


def _data_and_gains(problem, reference, draw):
    spec, grid, models = problem.spec, problem.spec.grid, []
    for band, scale in zip(problem.bands, draw["flux_scale"], strict=True):
        lever = np.log(band.band_frequency / spec.reference_frequency)
        image = reference * np.exp(sum(a * lever ** (n + 1) for n, a in enumerate(draw["alpha"])))
        power = 4 if spec.pixel_shape == "bspline" else 0
        pixel = (np.sinc(band.u * grid.dx) * np.sinc(band.v * grid.dy)) ** power
        models.append(scale * pixel * direct_sum(image, grid, band.u, band.v))
    model, total = np.concatenate(models), 0
    if spec.pin:
        east, north = grid.x - spec.pin[0], grid.y[:, None] - spec.pin[1]
        beam = 1 / max(np.hypot(band.u, band.v).max() for band in problem.bands)
        seen = image * 2 ** -((east**2 + north**2) / beam**2)
        offsets = np.sum(seen * east) / grid.dx, np.sum(seen * north) / grid.dy
        total += stats.norm(scale=0.02).logpdf(offsets / seen.sum()).sum()
    if spec.gains:
        sites = gain_sites(problem.bands, problem.segments)
        gain = draw["gain_amplitude"] * np.exp(1j * draw["gain_phase"])
        model = model * gain[sites.of_row[0]] * gain[sites.of_row[1]].conj()
        width = [spec.station_gain_priors.get(name, 0.2) for name in sites.station]
        total += stats.norm(scale=width).logpdf(np.log(draw["gain_amplitude"])).sum()
        total += stats.vonmises(1 / np.pi**2).logpdf(draw["gain_phase"]).sum()
    observed = np.concatenate([band.visibility for band in problem.bands])
    sigma = np.concatenate([band.sigma for band in problem.bands])
    return total - 0.5 * np.sum(np.abs((observed - model) / sigma) ** 2)
