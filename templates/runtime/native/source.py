"""The C++ that layers' kernels are compiled with. A standalone file has part of it."""

from permeq_codegen.backends.native.runtime import runtime_text

_CPP_RUNTIME = runtime_text(
    "exports.hpp",
    "diagonals.hpp",
    "each.hpp",
    "fourier.hpp",
    "growth.hpp",
    "left_out.hpp",
    "sums.hpp",
)
