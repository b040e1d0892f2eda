import cv2
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facetell.engine.data import similarity
from facetell.engine.data.groups import assign_groups, find_originals, join_nearest_real
from facetell.media.pictures.images import resize


def scene(seed, shift=0):
    return np.roll(resize(np.random.default_rng(seed).integers(40, 216, (6, 6, 3), np.uint8), (128, 128)), shift, 1)


def swapped(rgb):
    return cv2.add(rgb, cv2.circle(np.zeros_like(rgb), (64, 50), 16, (20, 10, 0), -1))


def table_of(pictures, openings=None, **columns):
    blank = np.zeros((128, 128, 3), np.uint8)
    pairs = zip(pictures.values(), openings or [blank] * len(pictures), strict=True)
    thumbnails = [np.array([resize(rgb, (16, 16)) for rgb in pair]) for pair in pairs]
    return pd.DataFrame({"id": list(pictures), "thumbnails": thumbnails, **columns})


def groups_of(table):
    return sorted(assign_groups(table).groupby("group")["id"].agg(sorted))


@given(seed=st.integers(0, 10**6), clustered=st.booleans())
def test_fakes_and_copies_join_their_original_and_nothing_else(seed, clustered):
    changes = {"r": lambda rgb: rgb, "f": swapped, "m": lambda rgb: swapped(rgb)[:, ::-1] // 2}
    table = table_of({f"{n}{kind}": change(scene([seed, n])) for n in range(20) for kind, change in changes.items()})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(similarity, "_EXHAUSTIVE_UP_TO", 10 if clustered else 1000)
        assert groups_of(table) == sorted([f"{n}f", f"{n}m", f"{n}r"] for n in range(20))
        originals = find_originals(assign_groups(table), ~table["id"].str.endswith("r").to_numpy())
    assert originals[1::3].tolist() == table["id"][::3].tolist()


def test_people_before_one_backdrop_stay_apart():
    pictures = {}
    for person in range(30):
        pictures[f"{person}r"] = rgb = scene(0)
        rgb[40:, 44:84] = scene(1 + person)[40:, 44:84]
        pictures[f"{person}f"] = swapped(rgb)
    assert max(map(len, groups := groups_of(table_of(pictures)))) <= 6
    assert all(any({f"{person}r", f"{person}f"} <= set(group) for group in groups) for person in range(30))


def test_a_shared_title_card_joins_nothing_but_a_shared_start_does():
    pictures = {f"{n}v": scene(n) for n in range(12)}
    assert len(groups_of(table_of(pictures, [scene(99)] * 12))) == 12
    assert len(groups_of(table_of(pictures, [scene(99 + n // 2) for n in range(12)]))) == 6


@pytest.mark.parametrize("name", ["{video}/frames/{frame:03}.png", "clip{video}_{frame}.jpg"])
def test_frames_that_are_far_apart_are_joined_by_their_numbers(name):
    pictures = {
        name.format(video=video, frame=frame): scene(video, 8 * frame) for video in range(6) for frame in range(5)
    }
    grouped = assign_groups(table_of(pictures))
    assert (grouped["group"].value_counts().tolist(), set(grouped["grouped_by"])) == ([5] * 6, {"numbered series"})


def test_numbers_alone_join_nothing():
    assert len(groups_of(table_of({f"{n % 6}/img{n}.jpg": scene(n) for n in range(60)}))) == 60


def test_folders_of_methods_join_nothing_but_folders_of_people_do():
    by_method = {f"{method}/{n}v": swapped(scene(n)) for method in "abcde" for n in range(10)}
    by_person = {f"{method}/{n}v": scene([ord(method), n]) for method in "abcde" for n in range(10)}
    folders = [name[0] for name in by_method]
    assert [len(groups_of(table_of(pictures, name_group=folders))) for pictures in (by_method, by_person)] == [10, 5]


def test_stated_groups_win_over_likeness_but_copies_join_them():
    pictures = {"a": scene(0), "b": scene(0, 2), "c": scene(1), "d": scene(1), "e": scene(2), "f": scene(3)}
    assert groups_of(table_of(pictures)) == [["a", "b"], ["c", "d"], ["e"], ["f"]]
    assert groups_of(table_of(pictures, group=list("123455"))) == [["a"], ["b"], ["c", "d"], ["e", "f"]]


def test_a_fake_with_two_likely_originals_gets_none():
    table = assign_groups(table_of({"left": scene(0, -1), "right": scene(0, 1), "fake": swapped(scene(0))}))
    assert find_originals(table, np.array([False, False, True])).tolist() == [""] * 3


def test_a_placeholder_in_every_stated_group_does_not_join_them():
    pictures = {f"{n}v": scene(n % 2 * n) for n in range(12)}
    assert len(groups_of(table_of(pictures, group=[str(n // 2) for n in range(12)]))) == 6


def test_a_fake_that_is_much_changed_joins_the_nearest_real_item_and_an_unrelated_one_does_not():
    pictures = {f"{n}r": scene(n) for n in range(6)} | {"xf": scene(99)}
    pictures |= {f"{n}f": cv2.addWeighted(scene(n), 0.7, scene(10 + n), 0.3, 0) for n in range(6)}
    table = assign_groups(table_of(pictures))
    assert table["group"].nunique() > 10
    joined = join_nearest_real(table, table["id"].str.endswith("f").to_numpy())
    assert sorted(joined.groupby("group")["id"].agg(sorted)) == [*([f"{n}f", f"{n}r"] for n in range(6)), ["xf"]]
