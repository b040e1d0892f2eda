"""The training loop for one model."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from timm.optim import param_groups_weight_decay
from timm.utils import ModelEmaV3
from torch import Tensor, nn

from facetell import ranks
from facetell.engine.batches import batch_count, in_order, loader, shuffled
from facetell.engine.checkpoint import State, load_checkpoint, save_checkpoint
from facetell.engine.schedule import advance, learning_rate
from facetell.engine.task import Task
from facetell.engine.training import Training
from facetell.errors import FacetellError
from facetell.machine import core_count, keep_freed_memory
from facetell.media.ops import Op
from facetell.progress import progress

log = logging.getLogger(__name__)

CHECKPOINT_EVERY = 60.0  # seconds
_CURVE_SAMPLES = (64, 1000)  # held-out samples scored each epoch: enough for a curve, and cheap beside training
_MAX_GRADIENT_NORM = 5.0
_MAX_LOADERS = 8
_LOGGED = ("epoch", "loss", "held_out_loss", "held_out_accuracy", "held_out_distance")
_BAR = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"


def fit(
    task: Task,
    trainee: nn.Module,
    train_rows: pd.DataFrame,
    held_out_rows: pd.DataFrame,
    *,
    seed: int,
    own_ops: Sequence[Op],
    checkpoint: Path,
    deadline: float,
    on_epoch: Callable[[list[dict[str, float]]], None],
) -> None:
    """Train in place, from the checkpoint if there is one, and end by `deadline` on the monotonic clock."""
    keep_freed_memory()
    settings = task.training
    accelerator = _accelerator()
    on_gpu = accelerator.device.type == "cuda"
    torch.backends.cudnn.benchmark = on_gpu
    trainee.to(accelerator.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    plain_optimizer = _optimizer(trainee, settings)
    # Warmed up, or a short run's average would be mostly its starting weights.
    average = ModelEmaV3(trainee, settings.ema, use_warmup=True) if settings.ema else None
    stored = {"model": trainee} | ({"average": average.module} if average else {})
    kept = stored.get("average", trainee)
    state = load_checkpoint(checkpoint, stored, plain_optimizer) if checkpoint.exists() else State()
    model, optimizer = accelerator.prepare(trainee, plain_optimizer)

    # On a CPU the network needs every core, and loading is a small part of the work.
    loaders = min(core_count(), _MAX_LOADERS) if on_gpu else 0
    samples = task.samples(train_rows, augment=True, own_ops=own_ops)
    for_curve = int(np.clip(len(samples) // 10, *_CURVE_SAMPLES))
    held_out = task.samples(held_out_rows.sample(frac=1, random_state=0).head(for_curve), augment=False)
    held_out_batches = loader(held_out, in_order(len(held_out), settings.batch_size), 0, loaders // 2, on_gpu)
    per_epoch = batch_count(len(samples), settings.batch_size)
    epochs = settings.epochs_for(len(samples))
    total = per_epoch * epochs
    keys = (list(ranks.own(batch)) for batch in shuffled(len(samples), settings.batch_size, seed, epochs, state.batch))
    batches = iter(loader(samples, keys, seed, loaders, on_gpu))

    def measure(module: nn.Module, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        return task.loss(module, {key: value.to(accelerator.device, non_blocking=True) for key, value in batch.items()})

    saved = tick = time.monotonic()
    pace = math.inf  # seconds a batch, at its best
    with progress(checkpoint.name.split(".")[0], 100, initial=100 * state.progress, bar_format=_BAR) as bar:
        while state.progress < 1:
            losses = [row.get("held_out_loss", row["loss"]) for row in state.history]
            rate = learning_rate(settings, state.progress, losses)
            for group in optimizer.param_groups:
                group["lr"] = rate
            # So that dropout repeats after a resume, and differs between ranks.
            torch.manual_seed(seed * 1_000_003 + state.batch + (ranks.rank() << 52))
            model.train()
            count = min(settings.accumulate, per_epoch - state.batch % per_epoch)
            for number, batch in enumerate(islice(batches, count), 1):
                # Ranks average their gradients, once a step. Where a batch does not divide, their shares differ.
                share = _size(batch) * ranks.count() / min(settings.batch_size, len(samples))
                with accelerator.no_sync(model) if number < count else nullcontext():
                    measures = measure(model, batch)
                    accelerator.backward(measures["loss"] * share / count)
                _add(state.sums, measures, 1)
            accelerator.clip_grad_norm_(model.parameters(), _MAX_GRADIENT_NORM)
            optimizer.step()
            optimizer.zero_grad()
            if average:
                average.update(trainee, step=state.batch // settings.accumulate)

            step_seconds, tick = time.monotonic() - tick, time.monotonic()
            warmed_up, pace = math.isfinite(pace), min(pace, step_seconds / count)  # a first step is no guide
            last_scoring = pace * len(held_out) / settings.batch_size / 2 if warmed_up else 0
            state.batch += count
            state.seconds += step_seconds
            steps_left = math.ceil((total - state.batch) / settings.accumulate)
            state.progress = advance(state.progress, steps_left, step_seconds, deadline - tick - last_scoring)
            state = _agreed(state)
            if not math.isfinite(state.sums["loss"]):
                raise FacetellError("training diverged: the loss is not a number. Try a lower learning_rate")
            bar.set_postfix(loss=f"{state.sums['loss'] / state.sums['weight']:.3g}", refresh=False)
            bar.update(100 * state.progress - bar.n)

            if state.batch % per_epoch == 0 or state.progress == 1:
                row = {"epoch": state.batch / per_epoch, "seconds": state.seconds, "learning_rate": rate}
                if ranks.is_leader():
                    row |= _means(state.sums) | _evaluate(partial(measure, kept.eval()), held_out_batches)
                    bar.clear()
                    log.info("  ".join(f"{name} {row[name]:.3g}" for name in _LOGGED if name in row))
                    on_epoch([*state.history, row])
                state.sums, state.history = {}, [*state.history, ranks.gathered(row)[0]]
            if ranks.is_leader() and (time.monotonic() - saved >= CHECKPOINT_EVERY or state.progress == 1):
                save_checkpoint(checkpoint, stored, plain_optimizer, state)
                saved = time.monotonic()
            tick = time.monotonic()
    accelerator.unwrap_model(model, keep_fp32_wrapper=False)
    trainee.load_state_dict(kept.state_dict())


def _accelerator() -> Accelerator:
    ranks.gathered()  # which joins the ranks
    # Left to choose, accelerate would take Apple's MPS, whose channels-last pooling has wrong gradients.
    on_cpus = not torch.cuda.is_available()
    if on_cpus and ranks.count() > 1:
        torch.set_num_threads(core_count())  # torchrun leaves each rank one thread
    # A part of a network may sit out a batch, as a mask decoder does where no sample has a mask.
    handlers: list[Any] = [DistributedDataParallelKwargs(find_unused_parameters=True)]
    return Accelerator(mixed_precision=_precision(), cpu=on_cpus, kwargs_handlers=handlers)


def _agreed(state: State) -> State:
    """Every rank goes by the leader's clock and by the mean loss, so that all take the same steps."""
    states = ranks.gathered(state)
    return replace(states[0], sums={name: fmean(other.sums[name] for other in states) for name in state.sums})


def _precision() -> str:
    if not torch.cuda.is_available():
        return "no"
    return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"


def _optimizer(model: nn.Module, settings: Training) -> torch.optim.Optimizer:
    groups = param_groups_weight_decay(model, settings.weight_decay)
    if settings.optimizer == "radam":
        return torch.optim.RAdam(groups, settings.learning_rate, decoupled_weight_decay=True)
    return torch.optim.AdamW(groups, settings.learning_rate, fused=True)


@torch.no_grad()
def _evaluate(measure: Callable[[dict[str, Tensor]], dict[str, Tensor]], batches: Iterable) -> dict[str, float]:
    sums: dict[str, float] = {}
    for batch in batches:
        _add(sums, measure(batch), _size(batch))
    return {f"held_out_{name}": value for name, value in _means(sums).items()}


def _size(batch: dict[str, Tensor]) -> int:
    return len(next(iter(batch.values())))


def _add(sums: dict[str, float], measures: dict[str, Tensor], weight: int) -> None:
    for name, value in {"weight": 1.0, **{name: tensor.item() for name, tensor in measures.items()}}.items():
        sums[name] = sums.get(name, 0.0) + value * weight


def _means(sums: dict[str, float]) -> dict[str, float]:
    return {name: value / sums["weight"] for name, value in sums.items() if name != "weight"}
