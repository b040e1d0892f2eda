"""Fake a face from itself: alter a copy and blend it back in, as a face swap's last step does."""

from collections.abc import Callable

import cv2
import numpy as np

from facetell.media.pictures.images import resize

Alter = Callable[[np.ndarray, np.ndarray, float, np.random.Generator], np.ndarray]  # picture, face centre, face size

_SWAP_PIXELS = (40, 128)  # across a face, as swapping tools generate it


def face_outline(box: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A rough oval, as (K, 2) points, over the part of a face box that swaps replace."""
    centre, half = (box[:2] + box[2:]) / 2, (box[2:] - box[:2]) / 2
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    radii = rng.uniform(0.75, 0.95) * rng.uniform(0.9, 1.1, (len(angles), 1))
    return centre + half * ((0, 0.1) + radii * np.stack([np.cos(angles), np.sin(angles)], axis=1))


def self_blend(
    rgb: np.ndarray, outline: np.ndarray, rng: np.random.Generator, alter: Alter | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The faked picture, and the mask (0 or 1) of where the altered copy outweighs the original."""
    mask = cv2.fillConvexPoly(np.zeros(rgb.shape[:2], np.uint8), cv2.convexHull(outline.round().astype(np.int32)), 1)
    face_size = float(np.ptp(outline, axis=0).max())
    alpha = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), face_size * rng.uniform(0.01, 0.05))
    altered = (alter or _as_swapped)(rgb, outline.mean(axis=0), face_size, rng)
    return cv2.blendLinear(altered, rgb, alpha, 1 - alpha), mask


def _as_swapped(rgb: np.ndarray, centre: np.ndarray, face_size: float, rng: np.random.Generator) -> np.ndarray:
    """A copy with a swap's faults: made small, perhaps smoothed or sharpened by a restorer, tinted and bent."""
    size, scale = (rgb.shape[1], rgb.shape[0]), min(1.0, rng.uniform(*_SWAP_PIXELS) / face_size)
    copy = resize(rgb, (round(size[0] * scale), round(size[1] * scale)))
    if rng.random() < 0.5:
        copy = cv2.bilateralFilter(copy, 5, rng.uniform(10, 40), 3)
    copy = resize(copy, size)
    if rng.random() < 0.5:
        amount, blurred = rng.uniform(0.4, 1.5), cv2.GaussianBlur(copy, (0, 0), rng.uniform(0.7, 1.3) / scale)
        copy = cv2.addWeighted(copy, 1 + amount, blurred, -amount, 0)

    # Many swaps match the colours well, so the tint must often be too faint to go by.
    tint, skin = (
        rng.random(),
        np.array(cv2.mean(cv2.getRectSubPix(rgb, (int(face_size / 2) + 1,) * 2, centre.tolist()))[:3]),
    )
    gain, shift = 1 + tint * rng.uniform(-0.15, 0.15), tint * (rng.uniform(-0.06, 0.06) + rng.uniform(-0.04, 0.04, 3))
    copy = cv2.transform(copy, np.column_stack([np.eye(3) * gain, skin * (1 - gain + shift)]))
    bends = (face_size * rng.uniform(0.003, 0.02) * rng.normal(size=(7, 7, 2))).astype(np.float32)
    offsets = cv2.resize(bends, size, interpolation=cv2.INTER_CUBIC)
    return cv2.remap(copy, offsets, None, cv2.INTER_CUBIC | cv2.WARP_RELATIVE_MAP, borderMode=cv2.BORDER_REFLECT)
