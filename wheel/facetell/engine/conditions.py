"""The conditions that each item is validated under."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from facetell.files import fingerprint
from facetell.media.ops import Damage, Op, mixed

CLEAN, MIXED = "clean", "mixed"
FRAME_COUNTS = (1, 2, 4, 8, 16)


@dataclass(frozen=True)
class Condition:
    name: str
    ops: tuple[Op, ...] = ()
    repeat: int = 0
    frames: int | None = None

    def damage(self, item: str, is_video: bool) -> Damage:
        """Seeded by the item and the repeat, so that every run is put to the same test."""
        rng = np.random.default_rng([int(fingerprint(item), 16), self.repeat])
        return mixed([op for op in self.ops if is_video or op.rewrite is None], rng)


def list_conditions(ops: Sequence[Op], repeats: int, each_op: bool, frames: int | None) -> list[Condition]:
    """Clean, then mixed. `frames` is the usual count if there are videos: fewer are tried under the first mix."""
    conditions = [Condition(CLEAN), *(Condition(MIXED, tuple(ops), repeat) for repeat in range(repeats))]
    if each_op:
        conditions += [Condition(op.name, (op,)) for op in ops]
        conditions += [
            Condition(f"{count} frames", tuple(ops), 0, count) for count in FRAME_COUNTS if count < (frames or 0)
        ]
    return conditions
