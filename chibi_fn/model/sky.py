"""From the fields to an image at each band (CHIBI eqs. 5, 6 and 10). Pixels are flattened."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from chibi_fn.backend import Array, namespace
from chibi_fn.model.hyperparameters import Hyperparameters
from chibi_fn.model.spectrum import LogRatio
from chibi_fn.model.template_image import TemplateImage


class Maps(NamedTuple):
    reference: Array
    """[..., pixels] in Jy per pixel."""
    spectral: Array
    """[..., maps, pixels]"""
    bands: Array
    """[..., bands, pixels], as the array sees them: times each band's flux scale."""


SkyPullback: TypeAlias = Callable[[Array], tuple[Array, Hyperparameters[Array]]]


@dataclass(frozen=True)
class Sky:
    law: LogRatio
    log_frequency: Array
    """[bands, 1]"""

    def __call__(self, fields: Array, hyper: Hyperparameters[Array]) -> tuple[Maps, SkyPullback]:
        """The maps for `fields[..., maps, pixels]`, and the pullback from `Maps.bands`."""
        xp = namespace(fields)
        flux = xp.exp(hyper.log_flux)
        reference = xp.exp(fields[..., 0, :])
        reference *= flux / xp.sum(reference, axis=-1, keepdims=True)
        spectral = fields[..., 1:, :] + hyper.spectral_offset[..., None]
        log_ratio, pull_law = self._log_ratio(spectral)
        bands = xp.exp(log_ratio + hyper.log_flux_scale[..., None]) * reference[..., None, :]

        def pullback(of_bands: Array) -> tuple[Array, Hyperparameters[Array]]:
            of_logs = of_bands * bands
            of_flux_scale = xp.sum(of_logs, axis=-1)
            of_flux = xp.sum(of_flux_scale, axis=-1, keepdims=True)
            of_log_image = xp.sum(of_logs, axis=-2)
            of_log_image -= reference * (of_flux / flux)
            of_spectral = pull_law(of_logs)
            per_map = xp.zeros_like(hyper.log_rho)
            of_offset = xp.sum(of_spectral, axis=-1)
            others = map(xp.zeros_like, (hyper.template, hyper.large_scale))
            return xp.concat((of_log_image[..., None, :], of_spectral), axis=-2), Hyperparameters(
                per_map,
                per_map,
                xp.zeros_like(hyper.logit_floor),
                of_flux,
                of_offset,
                of_flux_scale,
                *others,
            )

        return Maps(reference, spectral, bands), pullback

    def _log_ratio(self, spectral: Array) -> tuple[Array, Callable[[Array], Array]]:
        if self.law.map_count == 0:
            return 0.0, lambda _: spectral
        return self.law(spectral, self.log_frequency)


@dataclass(frozen=True)
class TemplateSky:
    """A template alone: the sky whose random fields all vanish."""

    sky: Sky
    template: TemplateImage

    def __call__(self, fields: Array, hyper: Hyperparameters[Array]) -> tuple[Maps, SkyPullback]:
        xp, (image, pull_image) = namespace(fields), self.template(hyper.template)
        flat = [xp.zeros_like(image)] * self.sky.law.map_count
        maps, pull_sky = self.sky(xp.stack((xp.log(image), *flat), axis=-2), hyper)

        def pullback(of_bands: Array) -> tuple[Array, Hyperparameters[Array]]:
            of_fields, of = pull_sky(of_bands)
            return xp.zeros_like(fields), of._replace(
                template=pull_image(of_fields[..., 0, :] / image)
            )

        return maps, pullback
