"""Other people's detectors, which are downloaded once and converted into ordinary runs."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from facetell import tasks
from facetell.downloads import Weights, cache_folder
from facetell.engine.classifier import Classifier
from facetell.engine.run import RUN_FILE, Run, locked
from facetell.errors import unknown
from facetell.files import fingerprint
from facetell.lazy import LazyModule
from facetell.media.faces.detector import default_detector

log = logging.getLogger(__name__)

conversion = LazyModule("facetell.engine.training.conversion")

PREFIX = "published:"
_CONVERSION = 1  # raised when a release converts otherwise, so that stored conversions are made again


@dataclass(frozen=True)
class Published:
    """Its network is that of the task's recipe of the same name."""

    title: str
    authors: str
    licence: str
    trained_on: str
    weights: Weights
    task: str
    encoder_prefix: str  # of the names of the encoder's tensors in the file
    head_prefix: str
    head_rows: int  # the logit of a fake, or those of real and of fake
    settings: Mapping[str, Any] = field(default_factory=dict)  # beyond the recipe's


PUBLISHED = {
    "gend": Published(
        "GenD",
        "Andrii Yermakov, Jan Cech, Jiri Matas and Mario Fritz",
        "MIT",
        "FaceForensics++",
        Weights.on_hub(
            "GenD_PE_L.safetensors",
            "e2367f8db3a6b76f8d5cc5857f1ed0ea0993b33c9e1f428d3b06e5ca95de2213",
            "yermandy/GenD_PE_L",
            "4fd5a38cf071af2640d314110826ed5cd25cab88",
            "model.safetensors",
        ),
        "deepfake",
        "feature_extractor.backbone.",
        "model.linear.",
        2,
        {"pictures": "photos"},
    ),
    "commfor": Published(
        "Community Forensics",
        "Jeongsoo Park and Andrew Owens",
        "MIT",
        "the Community Forensics data set of real and generated pictures",
        Weights.on_hub(
            "commfor-model-384.safetensors",
            "b89f36275f3bf5e2b040eee36597a8f19db051bff9a473a9cf7b2466284fb387",
            "OwensLab/commfor-model-384",
            "6076002bf0d9dd37537f965ee2f06f826c333b61",
            "model.safetensors",
        ),
        "attribution",
        "vit.",
        "vit.head.",
        1,
        {
            "classes": ("fake", "real"),
            "labels": ("1", "0"),
            "mean": (0.485, 0.456, 0.406),
            "std": (0.229, 0.224, 0.225),
        },
    ),
}


def is_published(run: object) -> bool:
    return not isinstance(run, Run) and str(run).startswith(PREFIX)


def is_cached(run: Run) -> bool:
    """Whether it is the one conversion that all commands share, rather than a user's copy."""
    return run.folder.is_relative_to(cache_folder() / "published")


def open_published(name: str, beside: Run | None = None) -> Run:
    """The run for a name such as "published:gend". Its classes are spelt and ordered as those of a run `beside` it."""
    if (key := name.removeprefix(PREFIX).lower()) not in PUBLISHED:
        raise unknown("published run", name, [PREFIX + own for own in PUBLISHED])
    source = PUBLISHED[key]
    task = tasks.recipe(source.task, key, source.settings)
    other = beside.task if beside and beside.task.name == task.name else None
    spellings = {}
    if task.outputs == 2 and isinstance(other, Classifier) and (fake := _fake_class(other)) is not None:
        log.info("%s takes the class %r for fake", name, other.classes[fake])
        spellings = {"classes": other.classes, "labels": other.labels, "positive": other.positive}
        task = replace(task, classes=task.classes[::-1], labels=task.labels[::-1]) if fake == task.real_class else task
    folder = cache_folder() / "published" / fingerprint(_CONVERSION, source.weights.sha256, task.classes)[:12] / key
    if not _is_converted(folder):
        file = source.weights.find()
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder.parent):  # exporting takes the run's own lock
            if not _is_converted(folder):
                log.info("Converting %s into a run in %s, which is done once", file, folder)
                names = source.encoder_prefix, source.head_prefix, source.head_rows
                conversion.convert(file, _empty_run(source, key, task, folder), *names)
    return Run.open(folder).with_settings(spellings)


def _fake_class(task: Classifier) -> int | None:
    return task.positive_class if task.real_class is None or len(task.classes) != 2 else 1 - task.real_class


def _is_converted(folder: Path) -> bool:
    return (folder / RUN_FILE).exists() and bool(Run.open(folder).members)


def _empty_run(source: Published, recipe: str, task: Classifier, folder: Path) -> Run:
    if "detector" in task.settings():
        task = task.with_settings({"detector": default_detector()})
    credit = {name: getattr(source, name) for name in ("title", "authors", "licence", "trained_on")}
    notice = "{title} is the work of {authors}, under the {licence} licence. It was trained on {trained_on}."
    run = Run(folder, task.with_normalisation(), recipe, source.weights.sha256, (), {}, notice.format_map(credit), {})
    return replace(run, credit=credit | {"source": source.weights.url})
