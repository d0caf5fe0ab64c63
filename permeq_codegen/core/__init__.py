"""The combinatorics of equivariant linear maps, free of any framework.

>>> op = parse_op("ij->kj")
>>> op.name, op.partition_text, op.summation
('ab->cb', '{1}, {2, 4}, {3}', (3,))
>>> len(all_ops(3, 3)), op_counts(3, 3)
(203, (25, 100, 72, 6))
"""

from .counts import bell, op_counts, pattern_count, stirling
from .describe import describe
from .names import parse_op, parse_ops
from .ops import Op, Role, all_ops
from .orbit import orbit_expansion
from .partitions import Labels, blocks, letters, set_partitions
from .patterns import Pattern, bias_patterns, patterns, shared_sums
from .signature import Pair, Signature, TensorSpec, Term
from .signature_text import parse_signature, parse_terms
from .symmetry import Symmetry, representative, symmetric_ops

__all__ = [
    "Labels",
    "Op",
    "Pair",
    "Pattern",
    "Role",
    "Signature",
    "Symmetry",
    "TensorSpec",
    "Term",
    "all_ops",
    "bell",
    "bias_patterns",
    "blocks",
    "describe",
    "letters",
    "op_counts",
    "orbit_expansion",
    "parse_op",
    "parse_ops",
    "parse_signature",
    "parse_terms",
    "pattern_count",
    "patterns",
    "representative",
    "set_partitions",
    "shared_sums",
    "stirling",
    "symmetric_ops",
]
