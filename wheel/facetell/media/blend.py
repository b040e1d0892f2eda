"""Fake a face from itself: alter a copy and blend it back in, as a face swap's last step does."""

import cv2
import numpy as np

from facetell.media.pictures.images import resize


def face_outline(box: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A rough oval, as (K, 2) points, over the part of a face box that swaps replace."""
    centre, half = (box[:2] + box[2:]) / 2, (box[2:] - box[:2]) / 2
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    radii = rng.uniform(0.75, 0.95) * rng.uniform(0.9, 1.1, (len(angles), 1))
    return centre + half * ((0, 0.1) + radii * np.stack([np.cos(angles), np.sin(angles)], axis=1))


def self_blend(
    rgb: np.ndarray, outline: np.ndarray, rng: np.random.Generator, strength: float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """The faked picture, and the mask (0 or 1) of where the altered copy outweighs the original."""
    mask = cv2.fillConvexPoly(np.zeros(rgb.shape[:2], np.uint8), cv2.convexHull(outline.round().astype(np.int32)), 1)
    face_size = float(np.ptp(outline, axis=0).max())
    alpha = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), face_size * rng.uniform(0.01, 0.05))
    altered = _altered(rgb, outline.mean(axis=0), face_size, rng, strength)
    return cv2.blendLinear(altered, rgb, alpha, 1 - alpha), mask


def _altered(
    rgb: np.ndarray, centre: np.ndarray, face_size: float, rng: np.random.Generator, strength: float
) -> np.ndarray:
    """A copy with a generator's faults: lower resolution, colours that are a little off, and a poor fit."""
    size = rgb.shape[1], rgb.shape[0]
    scale = rng.uniform(0.25, 0.7) ** strength
    copy = resize(resize(rgb, (max(1, round(size[0] * scale)), max(1, round(size[1] * scale)))), size)
    gain = 1 + strength * rng.uniform(-0.08, 0.08)
    offsets = strength * (rng.choice([-1, 1], 3) * rng.uniform(2, 10, 3))
    copy = cv2.transform(copy, np.column_stack([np.eye(3) * gain, offsets]))
    fit: np.ndarray = cv2.getRotationMatrix2D(centre.tolist(), rng.uniform(-2, 2), rng.uniform(0.96, 1.04))
    fit[:, 2] += face_size * rng.uniform(-0.02, 0.02, 2)
    return cv2.warpAffine(copy, fit, size, borderMode=cv2.BORDER_REFLECT)
