"""How much of each mask lies on the face, for a folder of real pairs of clips. It also draws one face of each pair.

python -m benchmarks.real_masks DATA --work FOLDER
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

import facetell
from facetell.engine.reports.exhibits import overlay
from facetell.media.pictures.images import resize
from facetell.tasks.deepfake.entry import Entry


def share_on_face(face, detector):
    """The face is the detector's box in the crop, a tenth of its size wider on each side."""
    boxes = detector.detect(face.pixels, long_side=160).boxes
    if not len(boxes):
        return 0.0
    low, high = boxes[0].reshape(2, 2)
    (x0, y0), (x1, y1) = np.array([low - (high - low) / 10, high + (high - low) / 10]).clip(0).astype(int)
    return face.mask[y0:y1, x0:x1].sum() / face.mask.sum()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    arguments = parser.parse_args()
    index = facetell.prepare(arguments.data, arguments.work / "cache").index()
    detector, shares, pictures = facetell.FaceDetector("yunet"), [], []
    for row in index[index["original"] != ""].itertuples():
        with Entry(Path(row.entry)) as entry:
            faces = entry.faces()[0]
        masked = [face for face in faces if face.mask is not None and face.mask.any()]
        shares.append(
            np.mean([share_on_face(face, detector) for face in masked]) if 2 * len(masked) > len(faces) else 0
        )
        shown = masked[len(masked) // 2] if masked else None
        pictures.append(resize(overlay(shown.pixels, shown.mask) if shown else faces[0].pixels, (160, 160)))
    pictures += [0 * pictures[0]] * (-len(pictures) % 9)
    Image.fromarray(np.vstack([np.hstack(row) for row in np.split(np.array(pictures), len(pictures) // 9)])).save(
        arguments.work / "masks.png"
    )
    print(
        f"{sum(share >= 0.95 for share in shares)} of {len(shares)} pairs have masks with 95% of their area on the face"
    )
    print("shares:", np.sort(shares).round(2))


if __name__ == "__main__":
    main()
