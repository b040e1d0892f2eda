"""What is known of the usual ways to number a face's points."""

import re
from collections.abc import Sequence
from typing import NamedTuple

# So many points span the face, and can stand in for its box. Fewer are likely to be the eyes, nose and mouth alone.
OUTLINING = 20


class Layout(NamedTuple):
    mirror: tuple[int, ...] = ()  # the point that each becomes in a mirror
    eyes: tuple[int, ...] = ()  # their outer corners, the one on the picture's left first
    nose: int | None = None


def _mirror(count: int, *swaps: tuple[int, int, int, int]) -> tuple[int, ...]:
    """Each swap pairs one run of points with another: the first and last of the one, then of the other."""
    mirror = list(range(count))
    for first, last, other_first, other_last in swaps:
        step = 1 if other_last >= other_first else -1
        for one, other in zip(range(first, last + 1), range(other_first, other_last + step, step), strict=True):
            mirror[one], mirror[other] = other, one
    return tuple(mirror)


def mirror_by_names(names: Sequence[str]) -> tuple[int, ...]:
    """For names such as left_eye and right_eye. Nothing unless some name a side, and each of those has its twin."""
    others = {"left": "right", "right": "left"}
    twins = [re.sub("left|right", lambda side: others[side[0]], name) for name in names]
    return tuple(map(names.index, twins)) if twins != list(names) and set(twins) == set(names) else ()


_IBUG_SWAPS = (
    *((0, 16, 16, 0), (17, 26, 26, 17), (31, 35, 35, 31)),  # jaw, brows, nostrils
    *((36, 39, 45, 42), (40, 41, 47, 46)),  # eyes
    *((48, 54, 54, 48), (55, 59, 59, 55), (60, 64, 64, 60), (65, 67, 67, 65)),  # lips
)
_IMM_SWAPS = ((0, 12, 12, 0), (13, 20, 21, 28), (29, 33, 34, 38), (39, 43, 43, 39), (44, 46, 46, 44), (47, 57, 57, 47))

_WFLW_SWAPS = (
    *((0, 32, 32, 0), (33, 37, 46, 42), (38, 41, 50, 47), (55, 59, 59, 55)),  # jaw, brows, nostrils
    *((60, 64, 72, 68), (65, 67, 75, 73), (96, 96, 97, 97)),  # eyes and pupils
    *((76, 82, 82, 76), (83, 87, 87, 83), (88, 92, 92, 88), (93, 95, 95, 93)),  # lips
)

LAYOUTS = {
    58: Layout(_mirror(58, *_IMM_SWAPS), (21, 13), 52),
    68: Layout(_mirror(68, *_IBUG_SWAPS), (36, 45), 30),
    98: Layout(_mirror(98, *_WFLW_SWAPS), (60, 72), 54),
}
