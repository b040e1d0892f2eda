"""Training samples, each a face with its label and perhaps its mask, and the loss on them."""

import math
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from facetell.engine.inference.runtime import load_network
from facetell.engine.run import Member, Run, open_runs
from facetell.engine.task import Draw, Network
from facetell.errors import FacetellError
from facetell.files import StrPath
from facetell.media.augment import augment
from facetell.media.blend import face_outline, self_blend
from facetell.media.ops import mixed
from facetell.media.pictures.images import centre_square, read_image, resize
from facetell.models.unet import UNet
from facetell.tasks.deepfake.entry import Entry
from facetell.tasks.deepfake.masks import difference_mask
from facetell.tasks.deepfake.settings import DeepfakeSettings

_FACE_WIDTH = 0.8  # of a face box's height


def frame_for_epoch(epoch: int, frames: int) -> int:
    """0, 7, 14, 1, 8, ... of 20: far apart from one epoch to the next, and each once before any comes again."""
    stride = next(step for step in count(max(1, round(frames * 0.35))) if math.gcd(step, frames) == 1)
    return epoch * stride % frames


class FaceRow(NamedTuple):
    path: str
    entry: str  # in the face cache, or nothing for a ready-made crop
    original_path: str  # of a ready-made crop
    target: int
    weights: np.ndarray  # of each class in the loss
    outliner: "Outliner | None"


class Outliner:
    """A keypoint run as a function from a picture and a face's box to the face's points."""

    def __init__(self, task: DeepfakeSettings, run: Run | StrPath) -> None:
        if not task.self_blend:
            raise FacetellError("outlines are for training with self-blending, such as --set self_blend=0.25")
        self._run = run if isinstance(run, Run) else open_runs(Path(run))[0]
        self._run.verify()
        if not (outline := getattr(self._run.task, "outline", None)):
            raise FacetellError(f"{self._run.folder}: outlines need a keypoint run that finds a whole face in a box")
        self._outline = outline

    def __call__(self, rgb: np.ndarray, box: np.ndarray) -> np.ndarray:
        return np.asarray(self._outline(rgb, box, self._network))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_network"}  # each loader opens its own

    def added_to(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(outliner=[self] * len(table), version=table["version"] + self._run.identity)

    @cached_property
    def _network(self) -> Network:
        return load_network(self._run, self._run.members[0], "onnx", threads=1)


def face_rows(task: DeepfakeSettings, table: pd.DataFrame, augmented: bool) -> list[FaceRow]:
    blended, (real, fake) = task.self_blend * augmented, np.bincount(table["target"], minlength=2)
    sizes = np.array([real * (1 - blended), fake + real * blended])
    # Both classes weigh the same in all, and no sample is thrown away to that end.
    weights = len(table) / np.maximum(sizes * np.count_nonzero(sizes), 1e-9)
    outliner = next(iter(table.get("outliner", ())), None)
    rows = table[["path", "entry", "original_path", "target"]].to_numpy()
    return [FaceRow._make([*row, weights, outliner]) for row in rows]


def draw_face(task: DeepfakeSettings, row: FaceRow, draw: Draw) -> dict[str, np.ndarray]:
    rng, target = draw.rng, row.target
    if row.entry:
        (rgb, mask), margin = _cached_face(Path(row.entry), draw.epoch, rng), task.cache_margin
    else:
        (rgb, mask), margin = _ready_made_face(row.path, row.original_path if task.mask_weight else ""), task.margin
    if target == 0 and rng.random() < task.self_blend * draw.augment:
        box = _face_box(len(rgb), margin)
        outline = row.outliner(rgb, box) if row.outliner else face_outline(box, rng)
        (rgb, mask), target = self_blend(rgb, outline, rng), 1
    # A fake's empty mask says that the change was too faint to see, not that there was none.
    masked = target == 0 or (mask is not None and mask.any())
    mask = np.zeros(rgb.shape[:2], np.uint8) if mask is None else mask

    share = (1 + task.margin) / (1 + margin)  # of the stored crop that the network is to see
    if draw.augment:
        if task.augment != "flip" and rng.random() < task.test_ops:
            # Cropping a whole frame leaves the face that is then found in it as it was.
            damage = mixed([op for op in draw.ops if not (row.entry and op.name == "crop")], rng)
            rgb, mask = centre_square(damage(rgb)), centre_square(damage(mask, mask=True))
        rgb, mask = augment(*_scaled(rgb, mask, round(task.size / share)), task.size, rng, task.augment)
    else:
        rgb, mask = _scaled(centre_square(rgb, share), centre_square(mask, share), task.size)
    return {
        "pixels": rgb,
        "target": np.array(target, np.float32),
        "weight": np.array(row.weights[target], np.float32),
        "mask": mask,
        "masked": np.array(masked),
    }


def with_decoder(task: DeepfakeSettings, network: Any) -> nn.Module:
    if task.trainable == "norms":
        network.freeze_all_but_norms()
    return UNet(network, task.size) if task.mask_weight else network


def _scaled(rgb: np.ndarray, mask: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    return resize(rgb, (side, side)), cv2.resize(mask, (side, side), interpolation=cv2.INTER_NEAREST_EXACT)


def _face_box(side: int, margin: float) -> np.ndarray:
    half = np.array([_FACE_WIDTH, 1]) * side / (1 + margin) / 2
    return np.concatenate([side / 2 - half, side / 2 + half])


def _ready_made_face(path: str, original_path: str) -> tuple[np.ndarray, np.ndarray | None]:
    rgb = centre_square(read_image(Path(path)))
    return rgb, difference_mask(rgb, centre_square(read_image(Path(original_path)))) if original_path else None


def _cached_face(path: Path, epoch: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray | None]:
    with Entry(path) as entry:
        person = int(rng.integers(len(entry.people)))
        face = entry.face(person, frame_for_epoch(epoch, len(entry.people[person])))
    return face.pixels, face.mask


def label_and_mask_loss(model: nn.Module, batch: dict[str, Tensor], mask_weight: float) -> dict[str, Tensor]:
    pixels, target, weight, masked = (batch[key] for key in ("pixels", "target", "weight", "masked"))
    logits, mask_logits = model(pixels, masked) if mask_weight else (model(pixels), None)
    logits = logits[:, 0].float()
    label_loss = functional.binary_cross_entropy_with_logits(logits, target, weight)
    measures = {"loss": label_loss, "accuracy": (((logits > 0) == (target > 0.5)) * weight).mean()}
    if not mask_weight:
        return measures
    mask_loss = torch.zeros_like(label_loss)
    if mask_logits is not None:
        masks = functional.adaptive_avg_pool2d(batch["mask"][masked].float(), (*mask_logits.shape[1:],))
        per_sample = functional.binary_cross_entropy_with_logits(mask_logits.float(), masks, reduction="none")
        mask_loss = (per_sample.mean(dim=(1, 2)) * weight[masked]).sum() / len(target)
    return measures | {"loss": label_loss + mask_weight * mask_loss, "label_loss": label_loss, "mask_loss": mask_loss}


def predicted_masks(run: Run, member: Member, faces: np.ndarray) -> np.ndarray:
    """What a stored model's decoder draws."""
    network = run.task.network(fresh=False)
    network.load_state_dict(load_file(run.folder / member.weights))
    unet = run.task.training_model(network).eval()
    unet.load_state_dict(load_file(run.folder / str(member.extras)), strict=False)
    with torch.inference_mode():
        batches = torch.from_numpy(faces).split(8)
        return torch.cat([unet(batch, torch.ones(len(batch)).bool())[1] for batch in batches]).sigmoid().numpy()
