"""Time some runs on a few files, and project that to a whole test set."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

from facetell.engine.run import Run
from facetell.engine.sheet import lay_out
from facetell.engine.submit import submit
from facetell.engine.workers import worker_count

_FILES_PER_WORKER = 3


@dataclass(frozen=True)
class Projection:
    timed: int
    seconds_per_file: float  # with every worker busy
    files: int

    @property
    def hours(self) -> float:
        return self.seconds_per_file * self.files / 3600

    def __str__(self) -> str:
        return (
            f"{self.seconds_per_file:.2f} s a file, over {self.timed} file(s). "
            f"Projected for {self.files:,} such files on this machine: {self.hours:.2f} h"
        )


def project(runs: Sequence[Run], inputs: Sequence[Path], files: int) -> Projection:
    paths = [item.path for _, item in lay_out(runs[0].task, inputs, None).rows if item]
    wanted = _FILES_PER_WORKER * worker_count(len(paths))
    chosen = paths[:: max(1, len(paths) // wanted)][:wanted]
    seconds = [result.seconds for result in submit(runs, chosen).ledger.results.values() if result.status == "ok"]
    return Projection(len(seconds), mean(seconds) / worker_count(len(chosen)), files)
