"""Turn a published file of a timm encoder and a real-against-fake head into a run's model."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from timm.layers import resample_abs_pos_embed
from torch import Tensor

from facetell.engine.run import NO_FOLD, Run
from facetell.engine.training.export import export
from facetell.engine.training.familiarity import Familiar
from facetell.engine.training.folder import with_assets
from facetell.errors import FacetellError, named
from facetell.models.encoder import published_config


def convert(file: Path, run: Run, encoder_prefix: str, head_prefix: str, head_rows: int) -> None:
    """Every tensor must be there, in its shape, and no other. The run gains its model last, so a kill does no harm."""
    task: Any = run.task
    network, theirs = task.network(fresh=False), {name: own.float() for name, own in load_file(file).items()}
    encoder, ours = network.encoder, network.encoder.state_dict()
    head = next(name for name, module in encoder.named_modules() if module is encoder.get_classifier()) + "."
    names = {
        name: head_prefix + name.removeprefix(head) if name.startswith(head) else encoder_prefix + name for name in ours
    }
    shapes = {name: (head_rows, *own.shape[1:]) if name.startswith(head) else own.shape for name, own in ours.items()}
    # A transformer may run at another size than the one that its positions were learned for.
    cells = published_config(task.encoder).input_size[1] // encoder.patch_embed.patch_size[0]
    shapes["pos_embed"] = (1, encoder.num_prefix_tokens + cells**2, encoder.embed_dim)
    _require_shapes(file, theirs, {names[name]: tuple(shape) for name, shape in shapes.items()})

    weights = {name: theirs[names[name]] for name in ours}
    weights |= {name: _our_head(task, own) for name, own in weights.items() if name.startswith(head)}
    weights["pos_embed"] = resample_abs_pos_embed(
        weights["pos_embed"], encoder.patch_embed.grid_size, num_prefix_tokens=encoder.num_prefix_tokens
    )
    encoder.load_state_dict(weights, assign=True)
    (run := with_assets(run)).save()
    export(run, "model", Familiar(network, None), network, NO_FOLD, 0, [])


def _require_shapes(file: Path, tensors: dict[str, Tensor], shapes: dict[str, tuple[int, ...]]) -> None:
    faults = {
        "lacks": shapes.keys() - tensors.keys(),
        "has the unknown": tensors.keys() - shapes.keys(),
        "has another shape of": {
            name for name in shapes.keys() & tensors.keys() if tensors[name].shape != shapes[name]
        },
    }
    if found := [f"{fault} {named(sorted(names), 3)}" for fault, names in faults.items() if names]:
        raise FacetellError(f"{file}: is not the network that this timm builds. It {'; it '.join(found)}")


def _our_head(task: Any, rows: Tensor) -> Tensor:
    """The same log odds of a fake, from one output or from one for each class."""
    fake = rows[-1] - rows[0] if len(rows) == 2 else rows[0]
    if task.outputs == 1:
        return fake[None]
    return torch.stack([-fake / 2 if number == task.real_class else fake / 2 for number in range(2)])
