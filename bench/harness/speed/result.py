"""What one row measured, and the ratios that follow from it."""

from dataclasses import dataclass, field
from statistics import median

from .rows import Baseline, Row

Sample = dict[str, float]
"""One round's figures, by column heading. The row's metric is one of them."""


@dataclass
class Result:
    row: Row
    peers: list[str]
    rounds: dict[str, dict[int, Sample]] = field(default_factory=dict)
    """By contender and round number. Invalid rounds are missing."""
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def add(self, name: str, number: int, sample: Sample) -> None:
        self.rounds.setdefault(name, {})[number] = sample

    def medians(self, name: str) -> Sample:
        samples = list(self.rounds[name].values())
        return {column: median(sample[column] for sample in samples) for column in samples[0]}

    def baseline(self) -> str | None:
        """The contender that ratios are taken against, if it ran."""
        names = self.peers if self.row.baseline is Baseline.BEST_PEER else [str(self.row.baseline)]
        ran = [name for name in names if name in self.rounds]
        return min(ran, key=lambda name: self.medians(name)[self.row.metric], default=None)

    def ratios(self, name: str) -> list[float]:
        """Each round against the baseline's same round, which cancels the machine's drift."""
        column = self.row.metric
        ours, theirs = self.rounds.get(name, {}), self.rounds.get(self.baseline() or "", {})
        return [ours[number][column] / theirs[number][column] for number in ours if number in theirs]

    def figure(self, name: str) -> float | None:
        """What the row's target is compared with."""
        if self.row.baseline is None:
            return self.medians(name)[self.row.metric] if name in self.rounds else None
        return median(ratios) if (ratios := self.ratios(name)) else None
