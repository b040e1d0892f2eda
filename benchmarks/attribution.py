"""Time attribution against Pillow, a DataLoader and eager torch, or lay out the pseudo-labelling experiment.

python -m benchmarks.attribution speed PICTURES RUN
python -m benchmarks.attribution pool PICTURES OUT
"""

import argparse
import random
import time
from pathlib import Path

import cv2
from PIL import Image

import facetell
from benchmarks import plain_pictures
from facetell import tasks
from facetell.engine.data.inventory import is_picture_file, list_media
from facetell.engine.training.batches import Samples
from facetell.engine.validation.evaluation import Condition
from facetell.files import write_csv
from facetell.machine import keep_freed_memory
from facetell.media.ops import OPS
from facetell.media.pictures.images import read_image
from facetell.tasks.attribution.data import training_pictures

UNSEEN_OPS = ("blur", "grayscale")


def timed(work, clock=time.perf_counter):
    started = clock()
    work()
    return clock() - started


def speed(pictures, folder, count):
    """The baseline's clock starts once its network is loaded; facetell's includes starting its workers."""
    run = tasks.open_run(folder)
    paths = random.Random(0).sample(list_media(pictures, is_picture_file), count)
    network = plain_pictures.eager(run)
    plain = timed(lambda: plain_pictures.attribute(run.task, network, paths))
    ours = timed(lambda: facetell.submit(paths, run, None))
    print(f"prediction, ms a picture: facetell {1e3 * ours / count:.1f}")
    print(f"  plain {1e3 * plain / count:.1f}, {plain / ours:.2f}×")

    cv2.setNumThreads(1)
    keep_freed_memory()  # as in training, and for both sides
    table = training_pictures(pictures, ())[0].sample(count, random_state=0).assign(pseudo=False)
    samples = Samples(run.task, table, augment=True)
    ours = timed(lambda: [samples[row, 0] for row in range(count)], time.process_time)
    print(f"loader, ms a sample on one core: facetell {1e3 * ours / count:.1f}")
    for name, webp in (("Pillow", {}), ("Pillow with WebP's least effort", {"method": 0})):
        random.seed(0)
        dataset = plain_pictures.Pictures(run.task, table["path"].tolist(), plain_pictures.pillow_ops(**webp))
        plain = timed(lambda dataset=dataset: [dataset[row] for row in range(count)], time.process_time)
        print(f"  {name} {1e3 * plain / count:.1f}, {plain / ours:.2f}×")


def pool(pictures, out):
    """Prompts go in turn to labelled.csv, to the damaged and unlabelled pool/, and to test.csv."""
    table = training_pictures(pictures, ())[0]
    part = table["group"].rank(method="dense").astype(int) % 3
    for name, number in (("labelled", 0), ("test", 2)):
        write_csv(
            out / f"{name}.csv",
            ["path", "label", "group"],
            table.loc[part == number, ["path", "label", "group"]].to_numpy(),
        )
    unseen = Condition("unseen", tuple(OPS[name] for name in UNSEEN_OPS))
    (out / "pool").mkdir(exist_ok=True)
    for row in table[part == 1].itertuples():
        damaged = unseen.damage(row.id, is_video=False)(read_image(Path(row.path)))
        Image.fromarray(damaged).save(out / "pool" / f"{row.label}-{row.group}.bmp")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "pool"])
    parser.add_argument("pictures", type=Path, help="a folder for each class")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=240)
    arguments = parser.parse_args()
    if arguments.what == "speed":
        speed(arguments.pictures, arguments.folder, arguments.count)
    else:
        pool(arguments.pictures, arguments.folder)


if __name__ == "__main__":
    main()
