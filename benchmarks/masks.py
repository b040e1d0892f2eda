"""How well prepared masks match the known region, on pairs that are encoded separately at CRF 23.

python -m benchmarks.masks [VIDEOS]

The pairs are the demo's scenes or, given a folder, the first second of each video with its face self-blended.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import cv2
import numpy as np

import facetell
from facetell.engine.data.inventory import list_media
from facetell.media.blend import face_outline, self_blend
from facetell.media.pictures.images import cut
from facetell.media.video.encode import write_video
from facetell.tasks.deepfake.demo import blatant, clip
from facetell.tasks.deepfake.entry import Entry


def demo_pairs():
    for scene in range(2000, 2024):
        yield [rgb for rgb, _ in clip(scene)], list(clip(scene, swap=0, strength=1.0))


def real_pairs(folder):
    detector = facetell.FaceDetector()
    for seed, path in enumerate(list_media(folder)):
        frames, faked = facetell.read_frames(path, indices=range(30)).pixels, []
        for rgb in frames:
            rng = np.random.default_rng(seed)
            faked.append(
                self_blend(rgb, face_outline(detector.detect(rgb).boxes[0], rng), rng, partial(blatant, strength=1))
            )
        yield frames, faked


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, nargs="?")
    videos = parser.parse_args().videos
    with tempfile.TemporaryDirectory() as scratch:
        truths = {}
        for number, (real, faked) in enumerate(real_pairs(videos) if videos else demo_pairs()):
            write_video(Path(scratch, f"real/{number}.mp4"), real, crf=23)
            write_video(Path(scratch, f"fake/{number}.mp4"), (rgb for rgb, _ in faked), crf=23)
            truths[f"fake/{number}.mp4"] = [mask for _, mask in faked]
        entries = facetell.prepare(scratch, Path(scratch, "cache")).index().set_index("id")["entry"]
        means = []
        for name, masks in truths.items():
            with Entry(Path(entries[name])) as entry:
                faces = entry.faces()[0]
            overlaps = []
            for face in faces:
                truth = cv2.resize(cut(masks[face.frame], face.rect), face.pixels.shape[:2])
                overlaps.append(0 if face.mask is None else (face.mask & truth).sum() / (face.mask | truth).sum())
            means.append(np.mean(overlaps))
    print(f"IoU over {len(means)} pairs: mean {np.mean(means):.3f}, worst pair {min(means):.3f}")


if __name__ == "__main__":
    main()
