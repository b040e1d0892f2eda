"""Training samples, each a face with its label and perhaps its mask, and the loss on them."""

import math
from dataclasses import replace
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from facetell.engine.inference.torch_network import stored_module
from facetell.engine.run import Member, Run
from facetell.engine.task import Draw
from facetell.media.augment import augment
from facetell.media.blend import face_outline, self_blend
from facetell.media.faces.alignment import aligned_face, central_points
from facetell.media.faces.detector import FaceDetector
from facetell.media.pictures.images import centre_square, cut, read_image, square_around
from facetell.models.unet import UNet
from facetell.tasks.deepfake.entry import Entry
from facetell.tasks.deepfake.faces import scaled_face
from facetell.tasks.deepfake.masks import difference_mask, lined_up
from facetell.tasks.deepfake.outliner import Outliner
from facetell.tasks.deepfake.rows import FaceRow, Source
from facetell.tasks.deepfake.settings import DeepfakeSettings

_detector = cache(FaceDetector)
_FACE_WIDTH = 0.8  # of a face box's height


def frame_for_epoch(epoch: int, frames: int) -> int:
    """0, 7, 14, 1, 8, ... of 20: far apart from one epoch to the next, and each once before any comes again."""
    stride = next(step for step in count(max(1, round(frames * 0.35))) if math.gcd(step, frames) == 1)
    return epoch * stride % frames


class Crop(NamedTuple):
    rgb: np.ndarray
    mask: np.ndarray | None
    margin: float
    target: int
    is_cached: bool


def draw_faces(task: DeepfakeSettings, row: FaceRow, draw: Draw) -> dict[str, np.ndarray]:
    """One face, or a real and a fake one. A pair is augmented alike, so that only the faking tells its faces apart."""
    rng = draw.rng
    blends = draw.augment and rng.random() < row.self_blend
    if not (task.pairs and draw.augment):
        crops = _crops(task, row.source, row.original, draw, False)[:1]
        crops = [_blended(task, crops[0], row.outliner, rng)] if blends and row.source.target == 0 else crops
    elif blends or not row.others:
        real = row.original or (row.source if row.source.target == 0 else row.others[rng.integers(len(row.others))])
        crops = _crops(task, real, None, draw, False)
        crops.append(_blended(task, crops[0], row.outliner, rng))
    else:
        crops = _crops(task, row.source, row.original, draw, True)
        crops += [] if row.original else _crops(task, row.others[rng.integers(len(row.others))], None, draw, False)
    seed = rng.integers(2**63)
    pixels, masks = zip(
        *(_view(task, crop, replace(draw, rng=np.random.default_rng(seed))) for crop in crops), strict=True
    )
    targets = [crop.target for crop in crops]
    return {
        "pixels": np.stack(pixels),
        "target": np.array(targets, np.float32),
        "weight": row.weights[targets].astype(np.float32),
        "mask": np.stack(masks),
        # A fake's empty mask says that the change was too faint to see, not that there was none.
        "masked": np.array([crop.target == 0 or (crop.mask is not None and crop.mask.any()) for crop in crops]),
    }


def with_decoder(task: DeepfakeSettings, network: Any) -> nn.Module:
    if task.trainable == "norms":
        network.freeze_all_but_norms()
    return UNet(network, task.size) if task.mask_weight else network


def _crops(task: DeepfakeSettings, source: Source, original: Source | None, draw: Draw, both: bool) -> list[Crop]:
    """The item's face for this epoch and, if `both`, the same face in its original."""
    if not source.entry:
        rgb = centre_square(read_image(Path(source.path)))
        crops = [Crop(rgb, None, task.margin, source.target, False)]
        if original and (both or task.mask_weight):
            crops += _crops(task, original, None, draw, False)
            if task.mask_weight and (aligned := lined_up(rgb, crops[1].rgb)) is not None:
                crops[0] = crops[0]._replace(mask=difference_mask(rgb, aligned))
        return crops
    with Entry(Path(source.entry)) as entry:
        person = int(draw.rng.integers(len(entry.people)))
        face = entry.face(person, frame_for_epoch(draw.epoch, len(entry.people[person])))
    crops = [_cached_crop(task, face.pixels, face.mask, source.target)]
    if not (original and both):
        return crops
    if not original.entry:
        return crops + _crops(task, original, None, draw, False)
    with Entry(Path(original.entry)) as entry:
        return [*crops, _cached_crop(task, entry.nearest_face(face).pixels, None, 0)]


def _cached_crop(task: DeepfakeSettings, rgb: np.ndarray, mask: np.ndarray | None, target: int) -> Crop:
    if task.aligned:
        points = central_points(rgb, task.cache_margin, _detector(task.detector))
        rgb = aligned_face(rgb, points, task.cache_margin)
        mask = None if mask is None else aligned_face(mask, points, task.cache_margin)
    return Crop(rgb, mask, task.cache_margin, target, True)


def _blended(task: DeepfakeSettings, crop: Crop, outliner: Outliner | None, rng: np.random.Generator) -> Crop:
    side, half = len(crop.rgb) / (1 + crop.margin), np.array([_FACE_WIDTH, 1]) / 2
    centre = len(crop.rgb) / 2 - side * np.array((0, 0) if crop.is_cached else task.offset)
    box = np.concatenate([centre - side * half, centre + side * half])
    rgb, mask = self_blend(crop.rgb, outliner(crop.rgb, box) if outliner else face_outline(box, rng), rng)
    return crop._replace(rgb=rgb, mask=mask, target=1)


def _view(task: DeepfakeSettings, crop: Crop, draw: Draw) -> tuple[np.ndarray, np.ndarray]:
    """The crop and its mask as the network sees them."""
    rgb, mask = crop.rgb, np.zeros(crop.rgb.shape[:2], np.uint8) if crop.mask is None else crop.mask
    if crop.is_cached and any(task.offset) and not task.aligned:
        rect = square_around(np.array([0, 0, len(rgb), len(rgb)]), 0, np.divide(task.offset, 1 + crop.margin).tolist())
        rgb, mask = cut(rgb, rect), cut(mask, rect)
    share = (1 + task.margin) / (1 + crop.margin)  # of the stored crop that the network is to see
    if not draw.augment:
        return _scaled(task, centre_square(rgb, share), centre_square(mask, share), task.size)
    # Cropping a whole frame leaves the face that is then found in it as it was.
    ops = [op for op in draw.ops if not (crop.is_cached and op.name == "crop")]
    damage = replace(draw, ops=ops).damage(task.test_ops * (task.augment != "flip"))
    rgb, mask = centre_square(damage(rgb)), centre_square(damage(mask, mask=True))
    rgb, mask = augment(*_scaled(task, rgb, mask, round(task.size / share)), task.size, draw.rng, task.augment)
    side = task.size if draw.whole else round(task.patch * task.size)
    top, left = (draw.rng.beta(2, 2, 2) * (task.size - side)).round().astype(int)  # mostly near the middle
    return rgb[top : top + side, left : left + side], mask[top : top + side, left : left + side]


def _scaled(task: DeepfakeSettings, rgb: np.ndarray, mask: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    return scaled_face(task, rgb, side), cv2.resize(mask, (side, side), interpolation=cv2.INTER_NEAREST_EXACT)


def label_and_mask_loss(model: nn.Module, batch: dict[str, Tensor], mask_weight: float) -> dict[str, Tensor]:
    batch = {key: value.flatten(0, 1) for key, value in batch.items()}
    pixels, target, weight, masked = (batch[key] for key in ("pixels", "target", "weight", "masked"))
    logits, mask_logits = model(pixels, masked) if mask_weight else (model(pixels), None)
    logits = logits[:, 0].float()
    label_loss = functional.binary_cross_entropy_with_logits(logits, target, weight)
    measures = {"loss": label_loss, "accuracy": (((logits > 0) == (target > 0.5)) * weight).mean()}
    measures |= {"outputs": logits, "targets": target}
    if not mask_weight:
        return measures
    mask_loss = torch.zeros_like(label_loss)
    if mask_logits is not None:
        masks = functional.adaptive_avg_pool2d(batch["mask"][masked].float(), (*mask_logits.shape[1:],))
        per_sample = functional.binary_cross_entropy_with_logits(mask_logits.float(), masks, reduction="none")
        mask_loss = (per_sample.mean(dim=(1, 2)) * weight[masked]).sum() / len(target)
    auxiliary = mask_weight * mask_loss
    return measures | {
        "loss": label_loss + auxiliary,
        "auxiliary": auxiliary,
        "label_loss": label_loss,
        "mask_loss": mask_loss,
    }


def predicted_masks(run: Run, member: Member, faces: np.ndarray) -> np.ndarray:
    """What a stored model's decoder draws."""
    module = stored_module(run, member)
    unet = run.task.training_model(module.classifier if member.has_novelty else module).eval()
    unet.load_state_dict(load_file(run.folder / str(member.extras)), strict=False)
    with torch.inference_mode():
        batches = torch.from_numpy(faces).split(8)
        return torch.cat([unet(batch, torch.ones(len(batch)).bool())[1] for batch in batches]).sigmoid().numpy()
