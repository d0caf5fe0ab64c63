"""The pass behind --tuned: fuse the multiplies into few, regular blocks."""

from dataclasses import dataclass, replace
from itertools import groupby
from math import factorial

from ...core import Labels, Pattern
from .steps import Schedule

MAX_FOURIER_KAPPA = 4


@dataclass(frozen=True)
class Block:
    """weight[start:stop]: every target x pairing x source, in that order."""

    start: int
    targets: tuple[Pattern, ...]
    pairings: tuple[Labels, ...]
    sources: tuple[Pattern, ...]

    @property
    def stop(self) -> int:
        return self.start + len(self.targets) * len(self.pairings) * len(self.sources)

    @property
    def kappa(self) -> int:
        return self.targets[0].order

    @property
    def permutes(self) -> bool:
        return self.pairings != (tuple(range(self.kappa)),)

    @property
    def is_convolution(self) -> bool:
        """Whether it has all of S_kappa, so that the Fourier basis applies."""
        whole_group = len(self.pairings) == factorial(self.kappa)
        return whole_group and 1 < self.kappa <= MAX_FOURIER_KAPPA


def fuse(schedule: Schedule) -> tuple[Block, ...]:
    """A complete layer gives one block for each kappa; a subset may need more."""
    blocks: list[Block] = []
    start = 0
    runs = groupby(schedule.ops, key=lambda op: (op.output_pattern, op.pairing))
    for (target, pairing), ops in runs:
        sources = tuple(op.input_pattern for op in ops)
        last = blocks[-1] if blocks else None
        if last and (last.targets, last.sources) == ((target,), sources):
            blocks[-1] = replace(last, pairings=(*last.pairings, pairing))
        else:
            blocks.append(Block(start, (target,), (pairing,), sources))
        start += len(sources)

    fused: list[Block] = []
    for _, alike in groupby(blocks, key=lambda block: (block.pairings, block.sources)):
        first, *others = alike
        targets = (*first.targets, *(other.targets[0] for other in others))
        fused.append(replace(first, targets=targets))
    return tuple(fused)
