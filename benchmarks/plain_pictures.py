"""Attribution and keypoints as they are usually written: Pillow, a DataLoader and eager torch."""

import io
import math
import random
from itertools import chain
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from torch.utils.data import DataLoader, Dataset

from facetell.engine.inference.torch_network import stored_module
from facetell.machine import core_count
from facetell.media.faces.detector import FaceDetector
from facetell.media.video.encode import write_video
from facetell.tasks.attribution.inference import spread


def eager(run, member=None):
    module = stored_module(run, member or run.members[0])
    return getattr(module, "classifier", module)


def compressed(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, quality=random.randint(30, 95), **options)
    return Image.open(buffer).convert("RGB")


def central(image, share):
    x, y = (round(side * (1 - share) / 2) for side in image.size)
    return image.crop((x, y, image.width - x, image.height - y))


def rotated(image):
    degrees = random.uniform(-10, 10)
    angle = math.radians(abs(degrees))
    return central(image.rotate(degrees, Image.BILINEAR), 1 / (math.cos(angle) + math.sin(angle)))


def resized(image):
    scale = random.uniform(0.4, 1.5)
    return image.resize((round(image.width * scale), round(image.height * scale)))


def pillow_ops(**webp):
    return [
        lambda image: compressed(image, "jpeg"),
        lambda image: compressed(image, "webp", **webp),
        lambda image: central(image, random.uniform(0.6, 0.95)),
        resized,
        rotated,
        lambda image: ImageEnhance.Contrast(image).enhance(random.uniform(0.6, 1.6)),
        lambda image: ImageEnhance.Brightness(image).enhance(random.uniform(0.6, 1.6)),
        lambda image: image.filter(ImageFilter.GaussianBlur(random.uniform(0.5, 2.5))),
        lambda image: ImageOps.grayscale(image).convert("RGB"),
    ]


class Pictures(Dataset):
    """The task's views of each picture. With `ops`, as a training sample."""

    def __init__(self, task, paths, ops=None):
        self.task, self.paths, self.ops = task, paths, ops

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        size, image = self.task.size, Image.open(self.paths[index]).convert("RGB")
        if self.ops and random.random() < self.task.test_ops:
            for op in random.sample(self.ops, random.randint(1, 3)):
                image = op(image)
        places = np.random.default_rng().random((self.task.training_crops, 2)) if self.ops else spread(self.task.crops)
        corners = (places * (np.array(image.size) - size)).round().astype(int).tolist()
        views = [
            image.resize((size, size), Image.BILINEAR),
            *(image.crop((x, y, x + size, y + size)) for x, y in corners),
        ]
        return np.stack([np.asarray(view) for view in views])


@torch.inference_mode()
def attribute(task, network, paths, batch_size=2):
    scores, workers = [], core_count() if len(paths) > batch_size else 0
    for views in DataLoader(Pictures(task, paths), batch_size, num_workers=workers):
        both = torch.cat([views, views.flip(3)], dim=1)
        scores.append(network(both.flatten(0, 1)).unflatten(0, both.shape[:2]).mean(dim=1))
    return torch.cat(scores).softmax(dim=1)


class Landmarker:
    """The run's detector and network, with as many passes. Crops are not turned, which would cost more."""

    def __init__(self, run):
        self.task, self.network = run.task, eager(run)
        self.detector = FaceDetector(run.task.detector, weights=run.folder)

    @torch.inference_mode()
    def predict(self, path):
        task, image = self.task, Image.open(path).convert("RGB")
        scale = min(1, self.detector.backend.long_side / max(image.size))
        small = image.resize((round(image.width * scale), round(image.height * scale)), Image.BILINEAR)
        points = self.detector.detect(np.asarray(small)).boxes.reshape(-1, 2, 2) / scale
        for turn in range(task.passes if len(points) else 0):
            centres = (points.min(axis=1) + points.max(axis=1))[:, None] / 2
            sides = np.ptp(points, axis=1).mean(axis=1)[:, None, None] * (1 + task.margin)
            boxes = np.concatenate([centres - sides / 2, centres + sides / 2], axis=2)[:, 0].round().tolist()
            crops = torch.from_numpy(np.stack([image.crop(box).resize(task.shape, Image.BILINEAR) for box in boxes]))
            if turn < task.passes - 1:
                found = self.network(crops).view(len(crops), -1, 2).numpy()
            else:
                direct, mirrored = self.network(torch.cat([crops, crops.flip(2)])).view(2, len(crops), -1, 2).numpy()
                found = (direct + mirrored[:, task.mirror] * (-1, 1)) / 2
            points = centres + sides * found
        return points


def morph(landmarker, photos, out, size, steps):
    """Each triangle is cut out, warped and pasted through its mask. The encoder is facetell's."""
    from scipy.spatial import Delaunay

    def portrait(path):
        points = landmarker.predict(path)[0]
        side = 1.9 * np.ptp(points, axis=0).mean()
        corner = points.mean(axis=0) - side / 2
        head = Image.open(path).convert("RGB").crop((*corner, *(corner + side))).resize((size, size))
        border = np.indices((3, 3)).reshape(2, -1).T[[0, 1, 2, 3, 5, 6, 7, 8]] * (size - 1) / 2
        return np.asarray(head), np.vstack([(points - corner) * size / side, border]).astype(np.float32)

    def between(share):
        frame = np.zeros((size, size, 3), np.uint8)
        for target, *sources in zip(
            *(each[triangles] for each in (one + share * (other - one), one, other)), strict=True
        ):
            x, y, width, height = cv2.boundingRect(target)
            target = target - np.float32([x, y])
            patches = [
                cv2.warpAffine(rgb, cv2.getAffineTransform(source, target), (width, height))
                for rgb, source in zip((first, last), sources, strict=True)
            ]
            mask = cv2.fillConvexPoly(np.zeros((height, width), np.uint8), target.astype(np.int32), 1)
            cv2.copyTo(
                cv2.addWeighted(patches[0], 1 - share, patches[1], share, 0), mask, frame[y:, x:][:height, :width]
            )
        return frame

    (first, one), (last, other) = map(portrait, photos)
    triangles = Delaunay((one + other) / 2).simplices
    frames = chain([first] * 8, map(between, np.linspace(0, 1, steps + 1)[1:-1].tolist()), [last] * 8)
    write_video(Path(out), frames, rate=25, crf=18, preset="veryfast", threads=core_count())
