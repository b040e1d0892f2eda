"""Time training and prediction against plain timm loops, on made-up pictures and with no download.

python -m benchmarks.gpu [--encoder NAME] [--size PIXELS] [--pictures COUNT]

It is sized for a few minutes on a GPU. Without one it runs torch on the CPU: give it far fewer pictures there.
"""

import argparse
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import timm
import torch
from torch.utils.data import DataLoader

import facetell
from benchmarks.baseline import Crops
from facetell.machine import core_count, gpu_count, processor_name

DEVICE = "cuda" if gpu_count() else "cpu"
BATCH, EPOCHS = 32, 3


class Plain(Crops):
    def __init__(self, data, size):
        super().__init__(data, size)
        self.augment = lambda image: {"image": cv2.resize(image, (size, size))}


def write_pictures(folder, count, size):
    rng = np.random.default_rng(0)
    for number in range(count):
        (place := folder / ("real", "fake")[number % 2]).mkdir(parents=True, exist_ok=True)
        pixels = cv2.resize(rng.integers(256, size=(12, 12, 3), dtype=np.uint8), (size, size))
        cv2.imwrite(str(place / f"{rng.bytes(6).hex()}.jpg"), pixels)


def batches(pictures, **options):
    workers = min(core_count(), 8) * (DEVICE == "cuda")
    return DataLoader(
        pictures, BATCH, num_workers=workers, pin_memory=DEVICE == "cuda", persistent_workers=workers > 0, **options
    )


def train_plainly(network, pictures):
    """Seconds an epoch, after the first."""
    optimizer, scaler = torch.optim.AdamW(network.parameters()), torch.GradScaler(enabled=DEVICE == "cuda")
    loader, ends = batches(pictures, shuffle=True, drop_last=True), []
    for _ in range(EPOCHS):
        for pixels, targets in loader:
            with torch.autocast(DEVICE, enabled=DEVICE == "cuda"):
                loss = torch.nn.functional.cross_entropy(network(pixels.to(DEVICE)), targets.long().to(DEVICE))
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
        loss.item()
        ends.append(time.perf_counter())
    return np.diff(ends).mean()


@torch.inference_mode()
def predict_plainly(network, pictures):
    started = time.perf_counter()
    with torch.autocast(DEVICE, enabled=DEVICE == "cuda"):
        torch.cat([network.eval()(pixels.to(DEVICE)) for pixels, _ in batches(pictures)]).cpu()
    return time.perf_counter() - started


def show(what, count, ours, plain):
    print(f"{what}: {count / ours:.0f} pictures a second against {count / plain:.0f} ({plain / ours:.2f}×)", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--encoder", default="tf_efficientnetv2_s")
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--pictures", type=int, default=3200)
    arguments = parser.parse_args()
    count, size = arguments.pictures, arguments.size
    print(f"{core_count()} core(s) of {processor_name()}, {torch.cuda.get_device_name() if gpu_count() else 'no GPU'}")
    settings = {"encoder": arguments.encoder, "size": size, "epochs": EPOCHS, "batch_size": BATCH, "folds": 1}
    settings |= {"pretrained": False, "stride": None, "statistics": False, "optimizer": "adamw", "ema": 0, "mix": 0}
    with tempfile.TemporaryDirectory() as scratch:
        write_pictures(data := Path(scratch, "data"), count, size)
        one_view = {"crops": 0, "mirrors": False}
        run = facetell.train("attribution", data, Path(scratch, "run"), settings=settings | one_view, processes=1)
        epoch = pd.read_csv(run.folder / "log.csv")["seconds"].diff().mean()
        network = timm.create_model(arguments.encoder, num_classes=2).to(DEVICE)
        show("training", count, epoch, train_plainly(network, Crops(data, size)))
        summary = facetell.submit(data, run, None, runtime="cuda" if gpu_count() else "torch")
        assert summary.results.statuses()["ok"] == count
        show("predicting, with facetell's start", count, summary.seconds, predict_plainly(network, Plain(data, size)))


if __name__ == "__main__":
    main()
