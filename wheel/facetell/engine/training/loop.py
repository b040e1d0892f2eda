"""The training loop for one model."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, nullcontext
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from timm.optim import Muon, param_groups_weight_decay
from timm.utils import ModelEmaV3
from torch import Tensor, nn

from facetell import ranks
from facetell.engine.metric import AnyMetric, decided
from facetell.engine.settings import Training
from facetell.engine.task import Task
from facetell.engine.training.batches import Samples, batch_count, in_order, loader, shuffled
from facetell.engine.training.checkpoint import Checkpoints, State
from facetell.engine.training.history import History, Means
from facetell.engine.training.own import Own
from facetell.engine.training.precision import bfloat16_is_faster, training_dtype
from facetell.engine.training.schedule import Schedule
from facetell.errors import FacetellError
from facetell.machine import core_count, keep_freed_memory

log = logging.getLogger(__name__)

CHECKPOINT_EVERY = 60.0  # seconds
_GPU_BATCHES_UNWATCHED = 25  # reading a loss makes the CPU wait for the GPU
_MAX_GRADIENT_NORM = 5.0
_MAX_LOADERS = 8

Batch = dict[str, Tensor]


class Limits(NamedTuple):
    deadline: float  # on the monotonic clock
    fill_budget: bool  # with more epochs than the settings ask for
    afterwards: int  # samples that the caller will still show the model, before the deadline


def fit(
    task: Task,
    model: nn.Module,
    samples: Samples,
    held_out: Samples,
    *,
    seed: int,
    checkpoint: Path,
    limits: Limits,
    own: Own,
) -> None:
    """Train in place, from the checkpoint if there is one."""
    # The model, its optimiser and its moving average, as the checkpoint left them.
    settings, accelerator = task.training, _accelerator(own.trackers, checkpoint)
    model.to(accelerator.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = _optimizer(model, settings)
    # Warmed up, or a short run's average would be mostly its starting weights.
    average = ModelEmaV3(model, settings.ema, use_warmup=True) if settings.ema else None
    stored = {"model": model} | ({"average": average.module} if average else {})
    result = stored.get("average", model)
    on_gpu = accelerator.device.type == "cuda"
    checkpoints = Checkpoints(checkpoint, stored, optimizer)
    if ranks.gathered(checkpoint.exists())[0]:
        state = checkpoints.restore()
    else:
        state = State(bfloat16=ranks.gathered(not on_gpu and bfloat16_is_faster(task, model, samples))[0])
    dtype = training_dtype(accelerator.device, state)
    scaler = torch.GradScaler(accelerator.device.type, state.loss_scale, enabled=dtype == torch.float16)
    if scaler.is_enabled():
        checkpoints.save(state)  # to go back to after an overflow
    parallel_model = accelerator.prepare(model)

    # This rank's share of the batches that are left. On a CPU the network needs every core, so there are no loaders.
    loaders = min(core_count(), _MAX_LOADERS) if on_gpu else 0
    per_epoch = batch_count(len(samples), settings.batch_size)
    epochs = max(settings.epochs_for(len(samples), limits.fill_budget), state.batch // per_epoch + 1)
    held_out_batches = loader(held_out, in_order(len(held_out), settings.batch_size), loaders // 2, on_gpu)

    def batches_left() -> Iterator[Batch]:
        keys = shuffled(len(samples), settings.batch_size, seed, epochs, state.batch)
        return iter(loader(samples, (list(ranks.own(batch)) for batch in keys), loaders, on_gpu))

    def measure(module: nn.Module, batch: Batch) -> dict[str, Tensor]:
        batch = {key: value.to(accelerator.device, non_blocking=True) for key, value in batch.items()}
        with torch.autocast(accelerator.device.type, dtype, enabled=dtype != torch.float32):
            return own.with_loss(task.loss(module, batch))

    schedule = Schedule(settings, state, per_epoch * epochs, len(held_out) + limits.afterwards, limits.deadline)
    batches, means = batches_left(), Means(state.sums)
    history = History(checkpoint, state, own.metric.name if own.metric else None)
    with closing(history), closing(checkpoints):
        while state.progress < 1:
            # One step of the optimiser, over `count` batches.
            rate = schedule.start_step()
            for group in optimizer.param_groups:
                group["lr"] = rate
            torch.manual_seed(seed * 1_000_003 + state.batch + (ranks.rank() << 52))  # dropout repeats after a resume
            parallel_model.train()
            count = min(settings.accumulate, per_epoch - state.batch % per_epoch)
            for number, batch in enumerate(islice(batches, count), 1):
                # Ranks average their gradients, once a step. Where a batch does not divide, their shares differ.
                share = _size(batch) * ranks.count() / min(settings.batch_size, len(samples))
                with accelerator.no_sync(parallel_model) if number < count else nullcontext():
                    measures = measure(parallel_model, batch)
                    scaler.scale(measures["loss"] * share / count).backward()
                means.add(measures)
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), _MAX_GRADIENT_NORM)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            if average:
                average.update(model, step=state.batch // settings.accumulate)
            schedule.end_step(count)
            history.end_step()
            ends_epoch = state.batch % per_epoch == 0 or state.progress == 1
            if on_gpu and not ends_epoch and state.batch % _GPU_BATCHES_UNWATCHED >= count:
                continue

            # Look at the loss. Half precision may have overflowed, where single precision need not.
            if not math.isfinite(means.shared().values()["loss"]):
                if not scaler.is_enabled():
                    raise FacetellError("training diverged: the loss is not a number. Try a lower learning_rate")
                log.warning("Half precision overflowed. Going on in single precision, from the last checkpoint")
                vars(state).update(vars(checkpoints.restore()), overflowed=True)
                dtype, scaler = torch.float32, torch.GradScaler(enabled=False)
                batches, means = batches_left(), Means(state.sums)
                continue

            # After an epoch, score the held-out samples. Every minute, save a checkpoint.
            if ends_epoch:
                scores = (
                    _held_out_scores(task, measure, result, held_out_batches, own.metric) if ranks.is_leader() else {}
                )
                history.end_epoch(state.batch / per_epoch, rate, scores)
                accelerator.log(state.history[-1], state.batch)
                stops = [callback(dict(state.history[-1]), result) for callback in own.callbacks if ranks.is_leader()]
                state.progress = 1.0 if ranks.gathered(any(stop is True for stop in stops))[0] else state.progress
            if checkpoints.is_due(CHECKPOINT_EVERY) or state.progress == 1:
                state.loss_scale = scaler.get_scale()
                checkpoints.save(state)
    for tracker in accelerator.trackers:
        tracker.finish()
    accelerator.free_memory()
    model.load_state_dict(result.state_dict())


def _accelerator(trackers: Sequence[Any], checkpoint: Path) -> Accelerator:
    keep_freed_memory()
    ranks.gathered()  # which joins the ranks
    # Left to choose, accelerate would take Apple's MPS, whose channels-last pooling has wrong gradients.
    on_gpu = torch.backends.cudnn.benchmark = torch.cuda.is_available()
    if not on_gpu and ranks.count() > 1:
        torch.set_num_threads(core_count())  # torchrun leaves each rank one thread
    # A part of a network may sit out a batch, as a mask decoder does where no sample has a mask.
    handlers: list[Any] = [DistributedDataParallelKwargs(find_unused_parameters=True)]
    accelerator = Accelerator(
        mixed_precision="no",  # `fit` sees to it, since accelerate's cannot change within a process
        cpu=not on_gpu,
        kwargs_handlers=handlers,
        log_with=list(trackers) or None,
        project_dir=checkpoint.parent / "trackers",
    )
    accelerator.init_trackers(checkpoint.name.split(".")[0])
    return accelerator


def _optimizer(model: nn.Module, settings: Training) -> torch.optim.Optimizer:
    groups = param_groups_weight_decay(model, settings.weight_decay)
    if settings.optimizer == "radam":
        return torch.optim.RAdam(groups, settings.learning_rate, decoupled_weight_decay=True)
    if settings.optimizer == "muon":
        return Muon(groups, settings.learning_rate)
    return torch.optim.AdamW(groups, settings.learning_rate, fused=True)


@torch.no_grad()
def _held_out_scores(
    task: Any, measure: Callable[[nn.Module, Batch], Batch], model: nn.Module, batches: Any, metric: AnyMetric | None
) -> dict[str, float]:
    means, logits, targets = Means({}), [], []
    for batch in batches:
        means.add(measures := measure(model.eval(), batch), _size(batch))
        if metric and "outputs" in measures:
            targets.append(batch["target"].flatten().long())
            logits.append(measures["outputs"].reshape(len(targets[-1]), -1, task.outputs).mean(dim=1).cpu())
    means.fetch()
    if not (metric and logits):
        return means.values()
    probabilities = task.probabilities(torch.cat(logits).double().numpy())[:, task.class_order]
    truth = np.array(task.class_order)[torch.cat(targets).numpy()]
    return means.values() | {
        metric.name: metric.weighted(truth, probabilities, decided(probabilities, None))(np.ones(len(truth)))
    }


def _size(batch: Batch) -> int:
    return len(next(iter(batch.values())))
