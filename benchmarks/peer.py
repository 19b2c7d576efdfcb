"""The JAX peer: the paper's model written plainly, with a centred GMRF and plain gains."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from scipy.special import logit

from chibi_fn.backend import Backend
from chibi_fn.model.instrument.flux_scale import FluxScale
from chibi_fn.model.instrument.gain_layout import gain_sites
from chibi_fn.model.posterior import build_posterior
from chibi_fn.model.sky.raster import less_mean

jax.config.update("jax_enable_x64", True)
# A GPU would otherwise round products to three digits, which the data would see.
jax.config.update("jax_default_matmul_precision", "highest")

FINUFFT_TOLERANCES = {"float32": 1e-4, "float64": 1e-7}
"""In float32 it refuses our 1e-5 on large grids."""


class Peer:
    """Its parameters are a dict, with positive scalars as logarithms. Fixed ones are left out."""

    def __init__(self, plan, precision, transform="separable"):
        self.model, self.bands, self.precision = plan.description.model, plan.bands, precision
        self.posterior = build_posterior(plan.bands, plan.segments, self.model, Backend())
        self.raster = self.model.raster
        self.put = Backend(jnp, precision).asarray
        self.transforms = [getattr(self, f"_{transform}")(band) for band in self.bands]
        if self.model.gains:
            self.sites = gain_sites(self.posterior.rows)
            anywhere = np.random.default_rng(0).normal(size=(1, self.posterior.size))
            phases = self.posterior.stored(anywhere)["posterior/gain_phase"][0]
            self.free_phases = np.flatnonzero(phases)

    def _separable(self, band):
        grid = self.raster.grid
        along_x = 2 * np.pi * np.outer(grid.x, band.u)
        waves_x = self.put(np.hstack([np.cos(along_x), np.sin(along_x)]))
        waves_y = self.put(np.exp(2j * np.pi * np.outer(grid.y, band.v)))
        return lambda image: (jax.lax.complex(*jnp.split(image @ waves_x, 2, 1)) * waves_y).sum(0)

    def _finufft(self, band):
        from jax_finufft import nufft2

        grid = self.raster.grid
        y, x = self.put(2 * np.pi * band.v * grid.dy), self.put(2 * np.pi * band.u * grid.dx)
        origin = band.u * grid.x[grid.nx // 2] + band.v * grid.y[grid.ny // 2]
        phase, eps = self.put(np.exp(2j * np.pi * origin)), FINUFFT_TOLERANCES[self.precision]
        return lambda image: phase * nufft2(image + 0j, y, x, iflag=1, eps=eps)

    def log_density(self, p):
        raster, grid = self.raster, self.raster.grid
        sigma, floor = jnp.exp(p["log_sigma"]), jax.nn.sigmoid(p["logit_floor"])
        scale = -np.log(0.01) * raster.beam_pixels(self.posterior.rows)
        total = sum(map(self._gmrf, p["fields"], p["log_rho"]))
        total += jnp.sum(-p["log_rho"] - float(scale) * jnp.exp(-p["log_rho"]))
        total += p["log_sigma"] - 0.5 * (sigma / 0.2) ** 2 + jnp.log(floor * (1 - floor))
        for name, deviation in self._normal_priors().items():
            total += stats.norm.logpdf(p[name], scale=deviation).sum()

        mean = (1 - floor) * self.put(self._gaussian()) + floor / grid.size
        image = mean * jnp.exp(sigma * p["fields"][0])
        image *= raster.flux * jnp.exp(p.get("log_flux", 0.0)) / image.sum()
        models = []
        for number, (band, transform) in enumerate(zip(self.bands, self.transforms, strict=True)):
            log_ratio = p["log_scale"][number] if "log_scale" in p else 0.0
            if raster.spectrum.order:
                lever = float(np.log(band.band_frequency / raster.reference_frequency))
                log_ratio += lever * (p["fields"][1] + p.get("offset", 0.0))
            pixel = np.sinc(band.u * grid.dx) * np.sinc(band.v * grid.dy)
            pixel = self.put(pixel ** (4 if raster.pixel_shape == "bspline" else 0))
            models.append(pixel * transform(image * jnp.exp(log_ratio)))
        return total + self._data(jnp.concatenate(models), p)

    def _data(self, model, p):
        total = 0.0
        if self.model.gains:
            phase = jnp.zeros_like(p["log_amplitude"]).at[self.free_phases].set(p["phase"])
            gain = jnp.exp(jax.lax.complex(p["log_amplitude"], phase))
            model *= gain[self.sites.of_row[0]] * gain[self.sites.of_row[1]].conj()
            widths = self.model.gains.deviations(self.sites.station)
            total = jnp.cos(phase).sum() / np.pi**2
            total -= 0.5 * jnp.sum((p["log_amplitude"] / self.put(widths)) ** 2)
        observed = self.put(np.concatenate([band.visibility for band in self.bands]))
        sigma = self.put(np.concatenate([band.sigma for band in self.bands]))
        misfit = (observed - model) / sigma
        return total - 0.5 * jnp.sum(misfit.real**2 + misfit.imag**2)

    def _gmrf(self, field, log_rho):
        mass, padded = jnp.exp(-2 * log_rho), jnp.pad(field, 1)
        rough = jnp.sum(jnp.diff(padded, axis=0) ** 2) + jnp.sum(jnp.diff(padded, axis=1) ** 2)
        y, x = (2 - 2 * np.cos(np.pi * np.arange(1, n + 1) / (n + 1)) for n in field.shape)
        log_determinant = jnp.log(mass + self.put(y)[:, None] + self.put(x)).sum()
        return 0.5 * (log_determinant - rough - mass * jnp.sum(field**2))

    def _gaussian(self):
        grid = self.raster.grid
        gaussian = np.exp(
            -4 * np.log(2) * (grid.x**2 + grid.y[:, None] ** 2) / self.raster.mean.fwhm**2
        )
        return gaussian / gaussian.sum()

    def _normal_priors(self):
        priors = {"log_flux": self.raster.flux_prior, "log_scale": self.model.find(FluxScale).error}
        priors["offset"] = self.raster.offset_prior * self.raster.spectrum.order
        return {name: deviation for name, deviation in priors.items() if deviation}

    def parameters(self, position):
        """The peer's parameters for one of our positions `[1, size]`."""
        values = self.posterior.values(self.posterior.split(position))
        fields = less_mean(values["fields"], self.raster.mean_image(values))[0]
        drawn = {
            path.rpartition("/")[2]: each[0]
            for path, each in self.posterior.stored(position).items()
        }
        optional = {
            "log_flux": np.log(drawn["flux"] / self.raster.flux),
            "log_scale": np.log(drawn["flux_scale"]),
            "offset": np.sum(drawn.get("alpha_offset", 0.0)),
        }
        p = {name: optional[name] for name in self._normal_priors()} | {
            "fields": self.raster.as_maps(fields / drawn["sigma"][:, None]),
            "log_sigma": np.log(drawn["sigma"][0]),
            "log_rho": np.log(drawn["rho"]),
            "logit_floor": logit(drawn["floor"]),
        }
        if self.model.gains:
            p["log_amplitude"] = np.log(drawn["gain_amplitude"])
            p["phase"] = drawn["gain_phase"][self.free_phases]
        return {name: self.put(value) for name, value in p.items()}

    def check(self):
        """Stop unless the peer has our log density, up to a constant and σ's Jacobian."""
        posterior, random = self.posterior, np.random.default_rng(0)
        ours, theirs = [], []
        for position in 0.3 * random.normal(size=(3, 1, posterior.size)):
            p = self.parameters(position)
            ours.append(posterior(position)[0][0] + self.raster.grid.size * float(p["log_sigma"]))
            theirs.append(float(self.log_density(p)))
        tolerance = {"float32": 1e-4, "float64": 1e-6}[self.precision] * np.abs(ours).max()
        np.testing.assert_allclose(np.diff(theirs), np.diff(ours), atol=tolerance)
