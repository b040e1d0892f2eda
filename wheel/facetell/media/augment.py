"""Training augmentation for face crops."""

import random
from functools import cache
from typing import Literal

import albumentations as A
import cv2
import numpy as np

from facetell.media.pictures.images import centre_square

Strength = Literal["heavy", "light", "flip"]


def augment(
    rgb: np.ndarray, mask: np.ndarray, size: int, rng: np.random.Generator, strength: Strength
) -> tuple[np.ndarray, np.ndarray]:
    """Augment a square picture and its mask, and return the central `size` pixels of each.

    What lies around that centre is context, so that shifts and turns bring in real pixels instead of black.
    """
    if rng.random() < 0.5:
        rgb, mask = cv2.flip(rgb, 1), cv2.flip(mask, 1)
    if strength != "flip":
        rgb, mask = _seeded(_geometry(), rng)(image=rgb, mask=mask).values()
    rgb, mask = (centre_square(pixels, size / len(pixels)) for pixels in (rgb, mask))
    # Colour, then optics, then compression: the order in which a real picture suffers them.
    if strength != "flip":
        rgb = _seeded(_colour(), rng)(image=rgb)["image"]
    if strength == "heavy":
        rgb = _seeded(_degradation(), rng)(image=rgb)["image"]
    return rgb, mask


def occlude(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Paint over a rectangle in one random colour."""
    return np.asarray(_seeded(_occlusion(), rng)(image=rgb)["image"])


def _seeded(pipeline: A.Compose, rng: np.random.Generator) -> A.Compose:
    # Left to itself, albumentations repeats the same draws in every loader process.
    pipeline.set_random_state(rng, random.Random(int(rng.integers(2**63))))
    return pipeline


@cache
def _geometry() -> A.Compose:
    shift_scale_rotate = A.Affine(
        translate_percent=(-0.06, 0.06), scale=(0.85, 1.3), keep_ratio=True, rotate=(-12, 12), p=0.7
    )
    return A.Compose([shift_scale_rotate])


@cache
def _occlusion() -> A.Compose:
    return A.Compose([A.CoarseDropout((1, 1), (0.1, 0.35), (0.1, 0.35), fill="random_uniform", p=1)])


@cache
def _colour() -> A.Compose:
    return A.Compose(
        [
            A.RGBShift((-15, 15), (-15, 15), (-15, 15), p=0.25),
            A.RandomBrightnessContrast(brightness_limit=0.2, contrast_limit=0.3, p=0.5),
            A.HueSaturationValue(hue_shift_limit=8, sat_shift_limit=25, val_shift_limit=15, p=0.3),
        ]
    )


@cache
def _degradation() -> A.Compose:
    return A.Compose(
        [
            A.GaussianBlur(sigma_limit=(0.4, 1.5), p=0.12),
            A.Downscale(
                scale_range=(0.4, 0.9),
                interpolation_pair={"downscale": cv2.INTER_AREA, "upscale": cv2.INTER_CUBIC},
                p=0.15,
            ),
            A.GaussNoise(std_range=(0.005, 0.03), p=0.12),
            A.ImageCompression(quality_range=(40, 95), p=0.35),
        ]
    )
