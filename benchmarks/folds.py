"""Time listing and splitting all of DFDC from its metadata alone, and check that no family crosses folds.

python -m benchmarks.folds METADATA    (a folder with a JSON file per part)
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

from facetell.engine.folds import assign_folds
from facetell.engine.training import Training
from facetell.tasks.deepfake.groups import fold_groups
from facetell.tasks.deepfake.sources import list_items


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("metadata", type=Path)
    with tempfile.TemporaryDirectory() as scratch:
        for number, file in enumerate(sorted(parser.parse_args().metadata.rglob("*.json"))):
            Path(scratch, f"part_{number}").mkdir()
            shutil.copy(file, Path(scratch, f"part_{number}/metadata.json"))
        started = time.perf_counter()
        table = list_items(Path(scratch))
        table["group"] = fold_groups(table, 5)
        table["fold"] = assign_folds(table, Training())
        seconds = time.perf_counter() - started
    assert table.groupby(table["original"].where(table["target"] == 1, table["id"]))["fold"].nunique().max() == 1
    print(f"{len(table):,} videos in {table['group'].nunique()} groups: {seconds:.1f} s")
    print(table.groupby("fold")["target"].agg(videos="size", share_fake="mean").round(3))


if __name__ == "__main__":
    main()
