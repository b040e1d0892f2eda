"""The method of the Deepfake Detection Challenge's winner, written afresh as a baseline.

OpenCV grabs every frame and retrieves the wanted ones, MTCNN looks at each at half size, and eager torch takes a
video's faces as one batch. Threads work on different videos.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
import torch
from facenet_pytorch import MTCNN
from PIL import Image
from safetensors.torch import load_file

from benchmarks.plain_pictures import compressed, eager
from benchmarks.readers import read_with_opencv
from facetell.machine import core_count


def over_videos(work, paths):
    at_once = min(len(paths), core_count())
    torch.set_num_threads(core_count() // at_once)
    with ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(work, paths))


class Winner:
    def __init__(self, run, frames=None):
        self.run, self.frames = run, frames or run.task.frames
        with patch.dict(os.environ, TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD="1"):  # its weights are in torch's old format
            self.detector = MTCNN(thresholds=[0.7, 0.8, 0.8])
        self.networks = [eager(run, member) for member in run.members]
        self.network = self.networks[0]

    def boxes(self, frame):
        boxes, _ = self.detector.detect(Image.fromarray(frame).resize((frame.shape[1] // 2, frame.shape[0] // 2)))
        boxes = np.empty((0, 4)) if boxes is None else boxes.astype(float) * 2
        pad = (boxes[:, 2:] - boxes[:, :2]) / 3
        return np.hstack([boxes[:, :2] - pad, boxes[:, 2:] + pad]).clip(0).astype(int)

    def faces(self, frames):
        return [
            cv2.resize(frame[y0:y1, x0:x1], self.run.task.shape, interpolation=cv2.INTER_AREA)
            for frame in frames
            for x0, y0, x1, y1 in self.boxes(frame)
        ]

    @torch.inference_mode()
    def probabilities(self, faces):
        if not faces:
            return np.array([0.5])
        batch = torch.from_numpy(np.stack(faces))
        return np.mean([network(batch).sigmoid().numpy()[:, 0] for network in self.networks], axis=0)

    def crops(self, path):
        return self.faces(read_with_opencv(path, self.frames))

    def predict(self, path):
        return self.probabilities(self.crops(path)).mean()

    def prepare(self, data):
        """One pass over each pair, where the winner makes three, and a plain difference for the mask."""

        def store(real):
            pair = (read_with_opencv(path, self.run.task.cache_frames) for path in (real, data / "fake" / real.name))
            for number, frames in enumerate(zip(*pair, strict=True)):
                for person, (x0, y0, x1, y1) in enumerate(self.boxes(frames[0])):
                    crops = [frame[y0:y1, x0:x1] for frame in frames]
                    mask = cv2.cvtColor(cv2.absdiff(*crops), cv2.COLOR_RGB2GRAY)
                    for kind, pixels in enumerate([*crops, mask]):
                        cv2.imwrite(f"{real.stem}-{number}-{person}-{kind}.png", pixels)

        over_videos(store, sorted(data.glob("real/*")))

    def validate(self, data, repeats):
        """Clean and then under JPEG, with scores and a plot but no intervals."""
        from matplotlib.figure import Figure
        from sklearn.metrics import log_loss, roc_auc_score

        def answers(path):
            clean = read_with_opencv(path, self.frames)
            damaged = ([np.asarray(compressed(Image.fromarray(rgb), "jpeg")) for rgb in clean] for _ in range(repeats))
            return [self.probabilities(self.faces(frames)).mean() for frames in (clean, *damaged)]

        paths = sorted(data.glob("*/*"))
        targets, figure = [path.parent.name == "fake" for path in paths], Figure()
        conditions = np.transpose(over_videos(answers, paths))
        figure.subplots().plot([(log_loss(targets, own), roc_auc_score(targets, own)) for own in conditions])
        figure.savefig("scores.png")

    def explain(self, path):
        """The probabilities over time, and eight faces of each person with the run's masks."""
        from matplotlib.figure import Figure

        faces, figure = self.crops(path), Figure()
        figure.subplots().plot(self.probabilities(faces))
        figure.savefig("time.png")
        unet = self.run.task.training_model(self.network).eval()
        unet.load_state_dict(load_file(self.run.folder / self.run.members[0].extras), strict=False)
        for number, own in enumerate(np.array_split(np.stack(faces), max(1, round(len(faces) / self.frames)))):
            with torch.inference_mode():
                shown = torch.from_numpy(own[:8])
                masks = unet(shown, torch.ones(len(shown)).bool())[1].sigmoid()
            figure = Figure(figsize=(12, 3))
            for axes, pixels in zip(figure.subplots(2, len(shown)).flat, [*shown, *masks], strict=True):
                axes.imshow(pixels)
            figure.savefig(f"person{number}.png")


class Crops(torch.utils.data.Dataset):
    def __init__(self, data, size):
        import albumentations as A

        self.paths = sorted(Path(data).glob("*/*"))
        colour = [A.RGBShift(p=0.25), A.RandomBrightnessContrast(), A.HueSaturationValue(p=0.3)]
        geometry = [A.HorizontalFlip(), A.Resize(size, size), A.Affine(scale=(0.85, 1.3), rotate=(-12, 12), p=0.7)]
        self.augment = A.Compose([A.ImageCompression(quality_range=(30, 95)), *geometry, *colour])

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        pixels = self.augment(image=cv2.imread(str(self.paths[index]), cv2.IMREAD_COLOR_RGB))["image"]
        return pixels.transpose(2, 0, 1).astype(np.float32, order="C") / 255, np.float32(
            "fake" in self.paths[index].parts
        )


def train_plainly(network, crops, batch_size, epochs):
    optimizer = torch.optim.AdamW(network.parameters())
    for _ in range(epochs):
        for pixels, targets in torch.utils.data.DataLoader(crops, batch_size, shuffle=True):
            torch.nn.functional.binary_cross_entropy_with_logits(network(pixels)[:, 0], targets).backward()
            optimizer.step()
            optimizer.zero_grad()
    torch.save(network.state_dict(), "weights.pt")
