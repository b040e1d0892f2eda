"""How well the pixels alone find groups and originals, against tables that state them.

python -m benchmarks.groups TABLE.csv...    (columns path, label and original; paths count from each table's folder)
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import pandas as pd

from facetell.engine.data.checks import check_files
from facetell.engine.data.inventory import LeftOut
from facetell.tasks.deepfake.data import list_items, with_groups


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, nargs="+")
    started = time.perf_counter()
    truth = pd.concat(map(list_items, parser.parse_args().tables), ignore_index=True)
    with tempfile.TemporaryDirectory() as scratch:
        table = check_files(truth.assign(group="", original=""), Path(scratch, "journal"), LeftOut())
    table = with_groups(table).set_index("id")
    seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6

    pairs = truth[truth["original"].isin(table.index) & truth["id"].isin(table.index)]
    together = table.loc[pairs["id"], "group"].to_numpy() == table.loc[pairs["original"], "group"].to_numpy()
    found = table.loc[pairs["id"], "original"].to_numpy()
    right, sizes = (found == pairs["original"].to_numpy()).sum(), table["group"].value_counts()
    print(f"{len(table):,} items in {seconds:.0f} s and {peak:.2f} GB")
    print(f"{len(sizes):,} groups, the largest of {sizes.max():,}")
    print(f"{together.sum():,} of {len(pairs):,} true pairs share a group ({together.mean():.1%})")
    print(f"originals: {right:,} right, {(found != '').sum() - right:,} wrong, {(found == '').sum():,} not found")


if __name__ == "__main__":
    main()
