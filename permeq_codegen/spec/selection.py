"""The options that decide which ops a layer has, and the limits on them."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Literal, get_args

from ..core import Labels, Op, Symmetry, bell, bias_patterns, parse_ops
from ..core.orbit import coarsenings
from ..core.symmetry import representative, symmetric_counts, symmetric_ops
from ..errors import PermeqError
from .options import choice, whole_number

MAX_ORDER = 8
MAX_OPS = 25_000
MAX_COUNTED_ORDER = 32

Basis = Literal["diagram", "orbit"]
OpList = str | Op | Iterable[str | Op]


@dataclass(frozen=True)
class Selection:
    """A validated choice of ops. Make one with `select`.

    Counting works up to MAX_COUNTED_ORDER. Listing `ops` enforces the limits.
    """

    k1: int
    k2: int
    named: tuple[Op, ...] | None = None
    excluded: tuple[Op, ...] = ()
    max_transfer: int | None = None
    basis: Basis = "diagram"
    symmetric: Symmetry | None = None

    @property
    def symmetric_output(self) -> bool:
        return self.symmetric in ("output", "both")

    @cached_property
    def counts(self) -> tuple[int, ...]:
        """The number of ops for each kappa, found without listing them."""
        if self.named is None:
            counts = list(symmetric_counts(self.k1, self.k2, self.symmetric))
            for op in self.excluded:
                counts[op.kappa] -= 1
        else:
            counts = [0] * (min(self.k1, self.k2) + 1)
            for op in set(self.named) - set(self.excluded):
                counts[op.kappa] += 1
        return tuple(n if self._allows(kappa) else 0 for kappa, n in enumerate(counts))

    @property
    def is_complete(self) -> bool:
        return self.counts == symmetric_counts(self.k1, self.k2, self.symmetric)

    @cached_property
    def ops(self) -> tuple[Op, ...]:
        """The ops in the order of `weight`."""
        self._check_size()
        listed = self.named or symmetric_ops(
            self.k1, self.k2, self.symmetric, self.max_transfer
        )
        excluded = set(self.excluded)
        return tuple(
            op for op in listed if self._allows(op.kappa) and op not in excluded
        )

    @cached_property
    def diagram_ops(self) -> tuple[Op, ...]:
        """The ops that the fast path runs: `ops`, expanded from the orbit basis."""
        if self.basis == "diagram" or len(self.ops) == bell(self.k1 + self.k2):
            return self.ops
        count = bell(max(len(op.roles) for op in self.ops))
        if count <= MAX_OPS:
            expanded = list(islice(coarsenings(self.ops), MAX_OPS + 1))
            count = len(expanded)
        if count > MAX_OPS:
            raise PermeqError(
                f"these orbit ops expand to at least {count:,} diagram ops, over the "
                f"limit of {MAX_OPS:,}; name ops with fewer distinct letters"
            )
        return tuple(sorted(expanded))

    @cached_property
    def biases(self) -> tuple[Labels, ...]:
        """The bias patterns in the order of `bias`."""
        return bias_patterns(self.k2, self.symmetric_output)

    def check_limits(self) -> None:
        """Raise if these ops are too many for one file."""
        self._check_size()
        if self.basis == "orbit":
            _ = self.diagram_ops

    def arguments(self) -> list[str]:
        """These options as command-line arguments, in canonical form."""
        given = {
            "--k1": self.k1,
            "--k2": self.k2,
            "--ops": ",".join(map(str, self.named or ())) or None,
            "--exclude-ops": ",".join(map(str, self.excluded)) or None,
            "--max-transfer": self.max_transfer,
            "--basis": None if self.basis == "diagram" else self.basis,
            "--symmetric": self.symmetric,
        }
        pairs = ((key, str(value)) for key, value in given.items() if value is not None)
        return [word for pair in pairs for word in pair]

    def _allows(self, kappa: int) -> bool:
        return self.max_transfer is None or kappa <= self.max_transfer

    def _check_size(self) -> None:
        count = sum(self.counts)
        layer = f"this {self.k1}->{self.k2} layer has {count:,} op{'s' * (count > 1)}"
        if max(self.k1, self.k2) > MAX_ORDER:
            raise PermeqError(f"each order can be at most {MAX_ORDER} ({layer})")
        if count > MAX_OPS:
            raise PermeqError(
                f"{layer}, over the limit of {MAX_OPS:,} in one file; "
                "choose fewer with --ops, --max-transfer or --symmetric"
            )


def select(
    k1: int,
    k2: int,
    *,
    ops: OpList | None = None,
    exclude_ops: OpList | None = None,
    max_transfer: int | None = None,
    basis: str = "diagram",
    symmetric: str | None = None,
) -> Selection:
    """Validate the options as users give them. "@path" names a file of ops."""
    k1, k2 = whole_number("k1", k1, 0), whole_number("k2", k2, 0)
    for name, order in (("k1", k1), ("k2", k2)):
        if order > MAX_COUNTED_ORDER:
            raise PermeqError(
                f"{name} is {order}, which means over {bell(MAX_COUNTED_ORDER):.0e} "
                f"ops: each order can be at most {MAX_ORDER} "
                f"({MAX_COUNTED_ORDER} for the counts of `explain`)"
            )
    if max_transfer is not None:
        max_transfer = whole_number("max-transfer", max_transfer, 0)
    symmetry: Symmetry | None = None
    if symmetric is not None:
        symmetry = choice("symmetric", symmetric, get_args(Symmetry))

    def classes(name: str, given: OpList) -> tuple[Op, ...]:
        listed = set(_read_ops(name, given, k1, k2))
        return tuple(sorted({representative(op, symmetry) for op in listed}))

    selection = Selection(
        k1,
        k2,
        named=None if ops is None else classes("ops", ops),
        excluded=() if exclude_ops is None else classes("exclude-ops", exclude_ops),
        max_transfer=max_transfer,
        basis=choice("basis", basis, get_args(Basis)),
        symmetric=symmetry,
    )
    if selection.named == ():
        raise PermeqError("ops names no op; leave it out to get them all")
    if not any(selection.counts):
        raise PermeqError("no op is left after exclude-ops and max-transfer")
    return selection


def _read_ops(name: str, given: object, k1: int, k2: int) -> list[Op]:
    if isinstance(given, Iterable) and not isinstance(given, str | Op):
        return [op for item in given for op in _read_ops(name, item, k1, k2)]
    if not isinstance(given, str | Op):
        raise PermeqError(f"{name} must be op names or a list of them; got {given!r}")
    text = str(given).strip()
    if not text.startswith("@"):
        if "->" not in text and os.path.isfile(text):
            raise PermeqError(f"{name}: to read the file {text}, write @{text}")
        return parse_ops(text, k1, k2)
    path = Path(os.path.expanduser(text[1:].strip()))
    try:
        return parse_ops(path.read_text(encoding="utf-8-sig"), k1, k2)
    except OSError as error:
        raise PermeqError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise PermeqError(f"cannot read {path}: it is not UTF-8 text") from None
    except PermeqError as error:
        raise PermeqError(f"{path}: {error}") from None
