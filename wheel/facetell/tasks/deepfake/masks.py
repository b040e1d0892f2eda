"""Where a fake differs from its original."""

import cv2
import numpy as np

from facetell.media.pictures.images import resize

_WORK_SIZE = 128
_RIM = 12  # the crop's outer pixels at the working size, which a face swap leaves alone
_LEAST_CHANGE = 2.5  # gray levels
_LEAST_AREA = 0.005  # of the crop
_MOST_RIM_CHANGE = 10.0
_LEAST_CORRELATION = 0.5


def difference_mask(fake: np.ndarray, original: np.ndarray) -> np.ndarray | None:
    """The changed region (0 or 1) of a square face crop. None if the two crops do not show the same scene."""
    size = fake.shape[1], fake.shape[0]
    original = original if original.shape == fake.shape else resize(original, size)
    signed = fake.astype(np.float32) - original
    # A change of colour survives smoothing, which noise does not. A change of detail only shows in the magnitude.
    colour = np.abs(cv2.GaussianBlur(_working(signed), (0, 0), 1.5)).max(axis=2)
    detail = cv2.GaussianBlur(_working(np.abs(signed).mean(axis=2)), (0, 0), 1.5)
    change = np.maximum(colour, detail)

    rim = np.ones_like(change, bool)
    rim[_RIM:-_RIM, _RIM:-_RIM] = False
    likeness = cv2.matchTemplate(_working(fake), _working(original), cv2.TM_CCOEFF_NORMED).item()
    if np.median(change[rim]) > _MOST_RIM_CHANGE or likeness < _LEAST_CORRELATION:
        return None
    # Two encodings differ everywhere. The rim shows by how much.
    noise = float(np.percentile(change[rim], 90))
    strong = change > max(2 * noise, 1.5 * _LEAST_CHANGE)
    level = float(np.median(change[strong])) if strong.any() else 0.0
    mask = _cleaned(change > max(1.3 * noise, _LEAST_CHANGE, 0.4 * level), strong)
    return (cv2.resize(mask * 255, size) > 127).astype(np.uint8)


def _working(pixels: np.ndarray) -> np.ndarray:
    return resize(pixels, (_WORK_SIZE, _WORK_SIZE))


def _cleaned(changed: np.ndarray, strong: np.ndarray) -> np.ndarray:
    """Drop thin lines of edge noise, bridge gaps, keep the regions with a strong core and fill their holes."""
    mask: np.ndarray = changed.astype(np.uint8)
    for operation, width in ((cv2.MORPH_OPEN, 5), (cv2.MORPH_CLOSE, 11)):
        mask = cv2.morphologyEx(mask, operation, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (width, width)))
    kept = np.zeros_like(mask)
    for outline in cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        region: np.ndarray = cv2.drawContours(np.zeros_like(mask), [outline], 0, 1, cv2.FILLED)
        if (region & strong).mean() >= _LEAST_AREA:
            kept |= region
    return kept
