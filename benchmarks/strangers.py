"""How well an attribution run tells pictures of none of its classes from its own held-out ones.

python -m benchmarks.strangers RUN FOLDER [FOLDER ...]

Strangers are cut square, and saved at the size and with the JPEG tables of the run's own pictures. Those that would
have to be enlarged are left out, since that alone would give them away.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image, ImageOps
from sklearn.metrics import roc_auc_score

import facetell
from facetell.engine.data.inventory import is_picture_file, list_media
from facetell.engine.validation.holdout import out_of_fold

MOST = 150


def judged(paths, run):
    rows = list(facetell.submit(paths, run, None).results)
    return np.array([row.result.novelty for row in rows]), np.mean([bool(row.answer.reason) for row in rows])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("folders", type=Path, nargs="+")
    arguments = parser.parse_args()
    own_paths = out_of_fold(facetell.load(arguments.run).runs)["path"].tolist()
    (own, refused), example = judged(own_paths, arguments.run), Image.open(own_paths[0])
    print(f"{len(own)} of its own: {refused:.0%} are called none of these")
    for folder in arguments.folders:
        with TemporaryDirectory() as scratch:
            large = [
                path for path in list_media(folder, is_picture_file) if min(Image.open(path).size) >= min(example.size)
            ]
            for number, path in enumerate(large[:MOST]):
                picture = ImageOps.fit(Image.open(path).convert("RGB"), example.size, Image.Resampling.LANCZOS)
                if (
                    Image.open(path).size == example.size
                    and getattr(Image.open(path), "quantization", None) == example.quantization
                ):
                    Path(scratch, f"{number}.jpg").write_bytes(path.read_bytes())  # a second compression would show
                else:
                    picture.save(Path(scratch, f"{number}.jpg"), qtables=example.quantization)
            strange, refused = judged(scratch, arguments.run)
        auc = roc_auc_score([0] * len(own) + [1] * len(strange), [*own, *strange])
        print(f"{len(strange)} of {folder.name}: AUC {auc:.3f}, and {refused:.0%} are called none of these")


if __name__ == "__main__":
    main()
