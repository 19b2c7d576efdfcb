"""Which roll lines a chain's image up with the one that the metric was made for.

The roll is an auxiliary variable, drawn given the image from weights that peak where the images
match. NUTS runs with it fixed, and a Metropolis test on its weight keeps the posterior exact.
"""

from typing import NamedTuple

import numpy as np
import scipy.fft

from chibi_fn.backend import Array, HostArray, namespace
from chibi_fn.backend.fourier import fft_namespace

SMOOTHING = 0.4
"""Deviation of the Gaussian that smooths the match, in beams."""


class Matcher(NamedTuple):
    spectrum: Array
    """The real FFT of the usual image, smoothed."""
    width: Array
    """The variance, in pixels², of the Gaussian that fits the peak of the match."""

    def log_weights(self, image: Array, spread: Array) -> Array:
        """Of each roll, as `[chains, y × x]`, for `image[chains, y, x]` of unit sum.

        `spread` is their deviation in pixels.
        """
        xp, fft = namespace(image), fft_namespace(image)
        product = fft.rfftn(image, axes=(-2, -1)) * xp.conj(self.spectrum)
        match = xp.reshape(
            fft.irfftn(product, s=image.shape[-2:], axes=(-2, -1)), (image.shape[0], -1)
        )
        match /= xp.max(match, axis=-1, keepdims=True)
        # The match itself levels off, which would give the many distant frames some weight.
        match = xp.log(xp.where(match > 1e-6, match, 1e-6)) * (self.width / spread**2)
        return match - xp.log(xp.sum(xp.exp(match), axis=-1, keepdims=True))

    def best_frame(self, image: Array) -> Array:
        best = namespace(image).argmax(self.log_weights(image, 1.0), axis=-1)
        return frame_at(best, image.shape[-1])


def matcher_of(image: HostArray, beam: float) -> Matcher:
    """For `image[y, x]`. `beam` is in pixels."""
    ny, nx = image.shape
    wavenumber2 = (2 * np.pi) ** 2 * (np.fft.fftfreq(ny)[:, None] ** 2 + np.fft.rfftfreq(nx) ** 2)
    spectrum = scipy.fft.rfft2(image / image.sum())
    smoothed = spectrum * np.exp(-0.5 * wavenumber2 * (SMOOTHING * beam) ** 2)
    power = smoothed * spectrum.conj()
    peak, curvature = (scipy.fft.irfft2(power * k, (ny, nx))[0, 0] for k in (1, wavenumber2 / 2))
    return Matcher(smoothed, np.array([peak / max(curvature, 1e-6 * peak)]))


def frame_at(index: Array, nx: int) -> Array:
    """The rolls `[chains, 2]` for indices into `Matcher.log_weights`."""
    return namespace(index).stack((index // nx, index % nx), axis=-1)
