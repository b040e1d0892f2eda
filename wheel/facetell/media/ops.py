"""Test ops: the post-processing that test media have been through, for training and for validation alike."""

import io
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from PIL import Image

from facetell.errors import FacetellError, unknown
from facetell.files import fingerprint
from facetell.identity import code_identity
from facetell.media.pictures.images import resize
from facetell.media.video.encode import write_video
from facetell.media.video.reader import all_frames, frame_rate


@dataclass(frozen=True)
class Op:
    """A test op of your own. `apply` takes an (H, W, 3) uint8 RGB picture and a generator, and returns another.

    An op on whole videos has `rewrite` too, which takes the source's path, the path to write and a generator.

    >>> facetell.validate("run", ops=[facetell.Op("posterise", lambda rgb, rng: rgb // 32 * 32)])
    """

    name: str
    apply: Callable[[np.ndarray, np.random.Generator], np.ndarray]
    moves_pixels: bool = False  # then masks go through it too
    rewrite: Callable[[Path, Path, np.random.Generator], None] | None = None

    @property
    def identity(self) -> str:
        """Changes with the op's code, so that an edited op never resumes from the old one's results."""
        return fingerprint(self.name, self.moves_pixels, code_identity(self.apply), code_identity(self.rewrite))


@dataclass(frozen=True)
class Damage:
    """A sequence of ops with a fixed seed, so that every frame of a video, and a mask, gets the same."""

    ops: tuple[Op, ...]
    seed: int

    @contextmanager
    def rewritten(self, video: Path) -> Iterator[Path]:
        """The video after the ops that work on whole files. Those are applied before all others."""
        with TemporaryDirectory() as scratch:
            for turn, op in enumerate(self.ops):
                if op.rewrite:
                    source, video = video, Path(scratch, f"{turn}.mp4")
                    op.rewrite(source, video, np.random.default_rng([self.seed, turn]))
            yield video

    def __call__(self, pixels: np.ndarray, *, mask: bool = False) -> np.ndarray:
        for turn, op in enumerate(self.ops):
            if op.moves_pixels or not mask:
                pixels = np.ascontiguousarray(op.apply(pixels, np.random.default_rng([self.seed, turn])))
                if not mask and (pixels.dtype != np.uint8 or pixels.shape[2:] != (3,)):
                    raise FacetellError(f"the op {op.name} gave {pixels.dtype} of shape {pixels.shape}, not uint8 RGB")
        return pixels

    def origin(self, size: tuple[int, int]) -> np.ndarray:
        """The (3, 3) affine map from the damaged picture's pixels back to those of the original, which has `size`."""
        if not any(op.moves_pixels for op in self.ops):
            return np.eye(3)
        # The ops are applied to a picture of coordinates, so this works for a user's op too.
        places = self(cv2.merge(np.meshgrid(*(np.arange(side, dtype=np.float32) for side in size))), mask=True)
        y, x = (np.random.default_rng(0).uniform(0.2, 0.8, (2, 400)) * np.c_[[*places.shape[:2]]]).astype(int)
        return np.vstack([np.linalg.lstsq(np.c_[x, y, np.ones_like(x)], places[y, x].astype(float))[0].T, [0, 0, 1]])


def mixed(ops: Sequence[Op], rng: np.random.Generator) -> Damage:
    """One to three different ops, in random order."""
    chosen = rng.permutation(len(ops))[: rng.integers(1, 4)]
    return Damage(tuple(ops[index] for index in chosen), int(rng.integers(2**63)))


def _compress(suffix: str, quality_flag: int, rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    _, encoded = cv2.imencode(suffix, cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), [quality_flag, _quality(rng)])
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB))


def _fast_webp(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """WebP at its fastest setting, which OpenCV lacks. The default takes longer than all the other ops together."""
    encoded = io.BytesIO()
    Image.fromarray(rgb).save(encoded, "webp", quality=_quality(rng), method=0)
    return np.asarray(cv2.imdecode(np.frombuffer(encoded.getbuffer(), np.uint8), cv2.IMREAD_COLOR_RGB))


def _quality(rng: np.random.Generator) -> int:
    return int(rng.integers(30, 96))


def _crop(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    trim = (1 - rng.uniform(0.6, 0.95)) / 2
    top, left = (int(side * trim) for side in pixels.shape[:2])
    return pixels[top : pixels.shape[0] - top, left : pixels.shape[1] - left]


def _resize(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    scale = rng.uniform(0.4, 1.5)
    return resize(pixels, (max(1, round(pixels.shape[1] * scale)), max(1, round(pixels.shape[0] * scale))))


def _rotate(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Turn, and keep the largest central region of the same shape that has no corner outside the picture."""
    degrees = rng.uniform(-10, 10)
    height, width = pixels.shape[:2]
    angle = math.radians(abs(degrees))
    scale = 1 / (math.cos(angle) + math.sin(angle) * max(width / height, height / width))
    # Two pixels less, so that interpolation at the corners does not reach past the edge either.
    kept = np.maximum(1, (np.array([width, height]) * (scale - 2 / min(width, height))).astype(int))
    centre = (np.array([width, height]) - 1) / 2
    turn = cv2.getRotationMatrix2D(centre.tolist(), degrees, 1)
    turn[:, 2] += (kept - 1) / 2 - centre
    return cv2.warpAffine(pixels, turn, kept.tolist())


def _contrast(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    mean = cv2.mean(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY))[0]
    return _remap(rgb, mean + (np.arange(256) - mean) * rng.uniform(0.6, 1.6))


def _brightness(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return _remap(rgb, np.arange(256) * rng.uniform(0.6, 1.6))


def _remap(rgb: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return cv2.LUT(rgb, levels.round().clip(0, 255).astype(np.uint8))


def _blur(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return cv2.GaussianBlur(rgb, (0, 0), rng.uniform(0.5, 2.5))  # Pillow's "radius" is this standard deviation


def _grayscale(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return cv2.cvtColor(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def _unchanged(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rgb


def _reencode(source: Path, target: Path, rng: np.random.Generator) -> None:
    """Encode again at a lower quality, at a quarter to all of the width, and half the time at half the frame rate."""
    scale, step, crf = rng.uniform(0.25, 1), int(rng.integers(1, 3)), int(rng.integers(23, 41))
    frames = islice(all_frames(source), 0, None, step)
    pictures = (frame.rgb(max(32, round(max(frame.size) * scale))) for frame in frames)
    write_video(target, pictures, rate=frame_rate(source) / step, crf=crf, preset="veryfast")


OPS = {
    op.name: op
    for op in (
        Op("jpeg", partial(_compress, ".jpg", cv2.IMWRITE_JPEG_QUALITY)),
        Op("webp", partial(_compress, ".webp", cv2.IMWRITE_WEBP_QUALITY)),
        Op("crop", _crop, moves_pixels=True),
        Op("resize", _resize, moves_pixels=True),
        Op("rotate", _rotate, moves_pixels=True),
        Op("contrast", _contrast),
        Op("brightness", _brightness),
        Op("blur", _blur),
        Op("grayscale", _grayscale),
        Op("reencode", _unchanged, rewrite=_reencode),
    )
}


def training_ops(held_out: Collection[str], own: Sequence[Op]) -> list[Op]:
    ops = OPS | {"webp": Op("webp", _fast_webp)}
    return [op for op in ops.values() if op.name not in held_out and not op.rewrite] + list(own)


def op_named(name: str) -> Op:
    if name not in OPS:
        raise unknown("test op", name, OPS)
    return OPS[name]
