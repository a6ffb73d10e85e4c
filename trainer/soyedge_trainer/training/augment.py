"""Geometric and photometric augmentation. Images are square uint8 RGB arrays."""

import numpy as np
import simplejpeg

from soyedge.image.resize import resize_image
from soyedge.opencv import cv2

_LUMA = np.tile([0.299, 0.587, 0.114], (3, 1))
# Per axis. A 16:9 image is stretched by this much, and its leaf shapes must not predict its class.
_MAX_LOG_STRETCH = 0.29
_MAX_SAMPLING_STEP = 2.3  # source pixels per output pixel


def sample_affine_warp(
    rng: np.random.Generator, crop_range: tuple[float, float], distortion: float = 1
) -> np.ndarray:
    """Return a random (2, 3) map from output to source coordinates, both from -1 to 1.

    crop_range: bounds the fraction of the source's width that the output spans.
    distortion: scales the stretch and the oblique rotation, both of which also crop the source.
    """
    tilt = distortion * rng.uniform(-0.8, 0.8) if rng.random() < 0.5 else 0
    angle, crop = rng.integers(4) * np.pi / 2 + tilt, rng.uniform(*crop_range)
    stretch = np.exp(distortion * rng.uniform(-_MAX_LOG_STRETCH, _MAX_LOG_STRETCH))
    scale = crop * stretch * rng.choice((-1, 1)), crop / stretch
    shift = rng.uniform(-1, 1, 2) * (abs(1 - crop) * 0.8 + 0.05)
    return np.column_stack([make_rotation_matrix(angle) * scale, shift])


def make_rotation_matrix(radians: float) -> np.ndarray:
    return np.array([[np.cos(radians), -np.sin(radians)], [np.sin(radians), np.cos(radians)]])


def apply_affine_warp(pixels: np.ndarray, warp: np.ndarray, size: int) -> np.ndarray:
    """Return the (size, size, 3) image that `warp` samples, with reflection at the borders."""
    source_size = size / np.hypot(*warp[:, :2]).mean()  # at which the warp has a scale of 1
    # Each resampling blurs small lesions, so only a source that would alias visibly is reduced.
    if len(pixels) > _MAX_SAMPLING_STEP * source_size:
        pixels = resize_image(pixels, (round(1.5 * source_size),) * 2)
    linear = warp[:, :2] * len(pixels) / size
    offset = (warp[:, 2] + 1) * len(pixels) / 2 - 0.5 - linear.sum(1) * (size - 1) / 2
    matrix, flags = np.column_stack([linear, offset]), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(pixels, matrix, (size, size), flags=flags, borderMode=cv2.BORDER_REFLECT)


def sample_color_matrix(rng: np.random.Generator) -> np.ndarray:
    """Return a random (3, 4) affine map of RGB: exposure, white balance, saturation, contrast."""
    exposure = rng.uniform(0.35, 0.8) if rng.random() < 0.15 else rng.uniform(0.75, 1.25)
    saturation, contrast = rng.uniform(0.7, 1.35), rng.uniform(0.8, 1.2)
    gains = exposure * np.exp(rng.normal(0, 0.07, (3, 1)))
    matrix = gains * contrast * (saturation * np.eye(3) + (1 - saturation) * _LUMA)
    return np.hstack([matrix, gains * (1 - contrast) * 115])


def apply_color_jitter(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Vary the color and the focus. Hue is diagnostic, so it is not rotated."""
    pixels = cv2.transform(pixels, sample_color_matrix(rng))
    if rng.random() < 0.1:
        pixels = cv2.GaussianBlur(pixels, (5, 5), rng.uniform(0.4, 1.1))
    return pixels


def degrade_image(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Randomly change the sharpness and the JPEG quality, so that neither predicts the class."""
    size, draw = len(pixels), rng.random()
    if draw > 0.7:  # unsharp masking, as phones apply
        amount = rng.uniform(0.1, 0.7)
        pixels = cv2.addWeighted(pixels, 1 + amount, cv2.blur(pixels, (3, 3)), -amount, 0)
    elif draw < 0.25:
        pixels = resize_image(pixels, (round(size * rng.uniform(0.5, 0.95)),) * 2)
    if rng.random() < 0.5:
        encoded = simplejpeg.encode_jpeg(pixels, int(rng.integers(55, 96)), colorsubsampling="420")
        pixels = simplejpeg.decode_jpeg(encoded)
    return cv2.resize(pixels, (size, size), interpolation=cv2.INTER_CUBIC)


def apply_motion_blur(pixels: np.ndarray, length: float, rng: np.random.Generator) -> np.ndarray:
    """Blur along a line of `length` pixels in a random direction."""
    angle, radius = rng.uniform(0, np.pi), int(length / 2 + 1)
    offsets = np.outer((np.sin(angle), np.cos(angle)), np.linspace(-length / 2, length / 2, 32))
    rows, columns = np.rint(radius + offsets).astype(int)
    kernel = np.zeros((2 * radius + 1,) * 2, np.float32)
    np.add.at(kernel, (rows, columns), 1 / len(rows))
    return cv2.filter2D(pixels, -1, kernel)
