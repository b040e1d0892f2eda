"""Where a fake differs from its original."""

import cv2
import numpy as np

from facetell.media.pictures.images import resize

_WORK_SIZE = 128
_RIM = 12  # the picture's outer pixels at the working size, which a face swap leaves alone
_MIDDLE = slice(48, 80)  # where the face is, at any margin
_LEAST_CHANGE = 2.5  # gray levels
_TEXTURE_NOISE = np.float32(0.5)
_OF_THE_CORE = 0.7  # how strong a change must be, against that in the most changed part
_LEAST_AREA = 0.005  # of the crop
_MOST_RIM_CHANGE = 10.0
_LEAST_CORRELATION = 0.5
_FIT_SIZE, _LEAST_FIT, _MOST_SHEAR = 48, 0.93, 0.03


def difference_mask(fake: np.ndarray, original: np.ndarray) -> np.ndarray | None:
    """The changed region (0 or 1) of a square face crop. None if the two crops do not show the same moment."""
    size = fake.shape[1], fake.shape[0]
    original = original if original.shape == fake.shape else resize(original, size)
    # Black padding is the same in both, and would pass for a picture with no noise.
    padding = _working((original.max(axis=2) == 0).astype(np.float32)) > 0.5
    picture = cv2.erode((~padding).astype(np.uint8), np.ones((5, 5), np.uint8), borderValue=0)
    rim = (picture > 0) & (cv2.distanceTransform(np.pad(picture, 1), cv2.DIST_C, 3)[1:-1, 1:-1] <= _RIM)
    likeness = cv2.matchTemplate(_working(fake), _working(original), cv2.TM_CCOEFF_NORMED).item()
    if not rim.any() or likeness < _LEAST_CORRELATION:
        return None

    signed = fake.astype(np.float32) - original
    signed -= np.median(_working(signed)[rim], axis=0)  # another encoder shifts all colours a little
    # A change of colour survives smoothing, which noise does not. A change of detail only shows in the magnitude.
    colour = np.abs(cv2.GaussianBlur(_working(signed) * picture[..., None], (0, 0), 1.5)).max(axis=2)
    # Any encoder changes fine texture, such as hair, so some change is expected there.
    texture = cv2.absdiff(original, cv2.GaussianBlur(original, (0, 0), len(original) / _WORK_SIZE))
    detail = cv2.GaussianBlur(_working(np.abs(signed) - _TEXTURE_NOISE * texture).mean(axis=2) * picture, (0, 0), 1.5)
    change = np.maximum(colour, detail)
    if np.median(change[rim]) > _MOST_RIM_CHANGE:
        return None
    # Two encodings differ everywhere. The rim shows by how much.
    noise = float(np.percentile(change[rim], 80))
    strong = change > max(2 * noise, 1.5 * _LEAST_CHANGE)
    level = float(np.median(change[strong])) if strong.any() else 0.0
    mask = _cleaned(change > max(1.3 * noise, _LEAST_CHANGE, _OF_THE_CORE * level), strong)
    return (cv2.resize(mask * 255, size) > 127).astype(np.uint8)


def lined_up(fake: np.ndarray, original: np.ndarray) -> np.ndarray | None:
    """The original as the fake's box would have cut it, for crops with boxes of their own. None if nothing fits."""
    original = resize(original, (len(fake), len(fake)))
    small = [cv2.cvtColor(resize(rgb, (_FIT_SIZE, _FIT_SIZE)), cv2.COLOR_RGB2GRAY) for rgb in (fake, original)]
    try:
        until = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 30, 1e-3)
        likeness, warp = cv2.findTransformECC(
            small[0], small[1], np.eye(2, 3, dtype=np.float32), cv2.MOTION_AFFINE, until
        )
    except cv2.error:  # it did not converge
        return None
    # Two boxes on one frame differ by a shift and a scale. Any turn or shear means that the head has moved.
    scale = np.trace(warp[:, :2]) / 2
    if likeness < _LEAST_FIT or np.abs(warp[:, :2] - scale * np.eye(2)).max() > _MOST_SHEAR:
        return None
    zoom = len(fake) / _FIT_SIZE
    warp[:, 2] = zoom * warp[:, 2] + (zoom - 1) / 2 * (1 - warp[:, :2].sum(axis=1))
    return cv2.warpAffine(original, warp, fake.shape[1::-1], flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)


def _working(pixels: np.ndarray) -> np.ndarray:
    return resize(pixels, (_WORK_SIZE, _WORK_SIZE))


def _cleaned(changed: np.ndarray, strong: np.ndarray) -> np.ndarray:
    """Drop thin lines, bridge gaps, keep regions that reach the face and have a strong core, fill holes."""
    mask: np.ndarray = changed.astype(np.uint8)
    for operation, width in ((cv2.MORPH_OPEN, 5), (cv2.MORPH_CLOSE, 11)):
        mask = cv2.morphologyEx(mask, operation, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (width, width)))
    kept = np.zeros_like(mask)
    for outline in cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        region: np.ndarray = cv2.drawContours(np.zeros_like(mask), [outline], 0, 1, cv2.FILLED)
        if (region & strong).mean() >= _LEAST_AREA and region[_MIDDLE, _MIDDLE].any():
            kept |= region
    return kept
