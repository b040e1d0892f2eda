"""Decide how much effort the time left allows, from the pace measured so far."""

from dataclasses import replace

from facetell.engine.task import Effort

_MOST_FRAMES = 2.0  # times the usual number: more change an average very little
_FEW_FRAMES = 12
_SHORT_READS = ((10, 0.7), (8, 0.5), (8, 0.35), (6, 0.2), (4, 0.1), (3, 0.04), (2, 0.0))  # frames, span
_MEMORY = 0.9  # per file, so that the estimate follows a machine that slows down


def ladder(usual: Effort) -> list[Effort]:
    """Efforts from least to most. Going down, frames go first, then models, then the span that is decoded."""
    if usual.frames == 1:  # as for pictures, where only the models can be fewer
        return [replace(usual, models=models) for models in range(1, usual.models + 1)]
    few = min(_FEW_FRAMES, usual.frames)
    steps = [Effort(min(frames, few), span, 1) for frames, span in reversed(_SHORT_READS) if span <= usual.span]
    steps += [Effort(few, usual.span, models) for models in range(1, usual.models + 1)]
    steps += [replace(usual, frames=max(few, round(usual.frames * share))) for share in (0.67, 1, 1.5, _MOST_FRAMES)]
    return sorted(set(steps))


class Pace:
    """Seconds per file as a rate for reading plus a rate for the networks, each learned from finished files."""

    def __init__(self, usual: Effort) -> None:
        self.efforts = ladder(usual)
        self._seconds = [0.0, 0.0]
        self._work = [0.0, 0.0]

    def observe(self, effort: Effort, seconds: float, network_seconds: float) -> None:
        spent = (seconds - network_seconds, network_seconds)
        self._seconds = [_MEMORY * old + new for old, new in zip(self._seconds, spent, strict=True)]
        self._work = [_MEMORY * old + new for old, new in zip(self._work, _work(effort), strict=True)]

    def expected(self, effort: Effort) -> float | None:
        if not self._work[0]:
            return None
        return sum(
            seconds / done * due for seconds, done, due in zip(self._seconds, self._work, _work(effort), strict=True)
        )

    def affordable(self, seconds: float) -> Effort:
        """The most effort that fits, or the least there is."""
        fitting = [effort for effort in self.efforts if (cost := self.expected(effort)) is not None and cost <= seconds]
        return max(fitting, default=self.efforts[0])


def _work(effort: Effort) -> tuple[float, float]:
    # Only the proportions matter. On a DFDC clip: opening it, its chain of reference frames, and each frame used.
    return 0.08 + 0.7 * effort.span + 0.01 * effort.frames, effort.frames * effort.models
