"""Worker processes that can ask the models of some runs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial

from facetell.engine.inference.predictor import Predictor
from facetell.engine.inference.server import Remote, Servers, serving
from facetell.engine.parallel.workers import Handler, Workers
from facetell.engine.run import Run
from facetell.media.faces.detector import runs_in_torch

_COPIES = 2.5  # of the weights in memory, while ONNX Runtime packs them


@contextmanager
def model_workers(
    start: Callable[..., Handler], ensembles: Sequence[Sequence[Run]], runtime: str, jobs: int, count: int | None
) -> Iterator[Workers]:
    """In each worker, `start` is given a `Predictor` for each ensemble. torch runs in processes of its own."""
    runs = [run for own in ensembles for run in own]
    weights = sum((run.folder / member.weights).stat().st_size for run in runs for member in run.members)
    gpus = runtime == "cuda" and any(runs_in_torch(run.task.detector) for run in runs)
    with serving(runs, runtime) if jobs and runtime != "onnx" else nullcontext() as servers:
        start_worker = partial(_start, start, ensembles, runtime, servers)
        with Workers(start_worker, jobs, count, 0 if servers else _COPIES * weights, gpus) as workers:
            yield workers


def _start(
    start: Callable[..., Handler],
    ensembles: Sequence[Sequence[Run]],
    runtime: str,
    servers: Servers | None,
    threads: int,
) -> Handler:
    load = Remote(servers).network if servers else None
    return start(*(Predictor(runs, runtime, threads, load) for runs in ensembles))
