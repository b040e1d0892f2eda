from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from facetell import Op, tasks
from facetell.engine.training.batches import Samples, loader, shuffled
from facetell.media import ops
from facetell.media.blend import face_outline, self_blend
from facetell.media.pictures.images import cut, square_around
from facetell.media.pictures.portrait import FACE, portrait
from facetell.tasks.deepfake.demo import blatant
from facetell.tasks.deepfake.masks import difference_mask, lined_up
from facetell.tasks.deepfake.training import frame_for_epoch


@pytest.fixture(scope="module")
def gathered(trained):
    return tasks.recipe("deepfake", "demo", {"augment": "heavy"}).training_data(trained / "cache", trained)


def draw_all(task, table, epochs=1, **options):
    """Face by face."""
    samples = Samples(task, table, augment=True, **options)
    drawn = samples.first(epochs * len(samples))
    return [dict(zip(sample, values, strict=True)) for sample in drawn for values in zip(*sample.values(), strict=True)]


def test_each_epoch_shows_another_frame():
    assert [frame_for_epoch(epoch, 20) for epoch in range(5)] == [0, 7, 14, 1, 8]
    for frames in range(1, 40):
        assert {frame_for_epoch(epoch, frames) for epoch in range(frames)} == set(range(frames))


def test_neither_workers_nor_epochs_repeat_an_augmentation(gathered):
    task, table = gathered

    def pictures(workers, seed=0):
        # One picture throughout, so that any difference is the augmentation's.
        samples = Samples(replace(task, test_ops=1), table.iloc[[0] * 8], augment=True, seed=seed)
        batches = loader(samples, shuffled(8, 2, seed, epochs=5), workers)
        return [picture.numpy().tobytes() for batch in batches for picture in batch["pixels"]]

    alone = pictures(workers=0)
    assert len(set(alone)) == 40
    assert pictures(workers=2) == alone
    assert not set(pictures(workers=0, seed=1)) & set(alone)


@pytest.mark.parametrize("blended", [0, 0.5])
@pytest.mark.parametrize("pairs", [False, True])
def test_the_classes_weigh_the_same(gathered, blended, pairs):
    drawn = draw_all(replace(gathered[0], pairs=pairs, self_blend=blended, augment="flip"), gathered[1], epochs=30)
    real, fake = (sum(sample["weight"] for sample in drawn if sample["target"] == target) for target in (0, 1))
    assert real == pytest.approx(fake, rel=0.2)
    assert real + fake == pytest.approx(len(drawn), rel=0.1)


@pytest.mark.parametrize("pairs", [False, True])
def test_self_blending_makes_masked_fakes_from_real_faces_alone(gathered, pairs):
    task, table = gathered
    drawn = draw_all(replace(task, pairs=pairs, self_blend=0.5), table[table["target"] == 0], epochs=5)
    assert {(int(sample["target"]), bool(sample["mask"].any()), bool(sample["masked"])) for sample in drawn} == {
        (0, False, True),
        (1, True, True),
    }


def test_ops_can_be_added_and_held_out(gathered):
    task = replace(gathered[0], test_ops=1, held_out_ops=tuple(ops.OPS))
    drawn = draw_all(task, gathered[1], user_ops=[Op("blackout", lambda rgb, rng: rgb * 0)])
    assert max(np.median(sample["pixels"].std(axis=(0, 1))) for sample in drawn) < 10


def test_samples_without_a_mask_skip_that_term(gathered):
    task, table = gathered
    training_model = task.training_model(task.network(fresh=True)).eval()
    batch = torch.utils.data.default_collate(Samples(task, table, augment=True).first(4))
    batch["masked"] = torch.tensor([[True], [True], [False], [False]])
    before = task.loss(training_model, batch)["loss"]
    batch["mask"][2:] = 1
    assert task.loss(training_model, batch)["loss"] == before
    batch["mask"][0] = 1
    assert task.loss(training_model, batch)["loss"] != before


def test_a_fake_comes_with_its_original_under_the_same_augmentation(gathered):
    task, table = gathered
    samples = Samples(replace(task, pairs=True, augment="light", test_ops=1), table, augment=True)
    assert len(samples) == table["target"].sum()
    for sample in samples.first(16):
        difference = np.abs(np.diff(sample["pixels"].astype(int), axis=0))[0].mean(axis=2)
        changed = sample["mask"][0] > 0
        assert sample["target"].tolist() == [1, 0]
        assert difference[~changed].mean() < 0.5 * difference[changed].mean()


def test_without_originals_every_item_is_paired_with_one_of_the_other_class(gathered):
    task, table = gathered
    samples = Samples(replace(task, pairs=True), table.assign(original=""), augment=True)
    assert [sorted(sample["target"]) for sample in samples.first(len(samples))] == [[0, 1]] * len(table)


def test_crops_with_boxes_of_their_own_are_lined_up_or_get_no_mask():
    rng, real = np.random.default_rng(0), portrait()
    fake, truth = self_blend(real, face_outline(FACE, rng), rng, blatant)
    fake, truth = (cut(pixels, square_around(FACE, 0.5)) for pixels in (fake, truth))
    mask = difference_mask(fake, lined_up(fake, cut(real, square_around(FACE, 0.58, (0.04, -0.03)))))
    assert (mask & truth).sum() / (mask | truth).sum() > 0.6
    turned = np.array(Image.fromarray(real).rotate(8, center=(262, 220)))
    assert lined_up(fake, cut(turned, square_around(FACE, 0.5))) is None
