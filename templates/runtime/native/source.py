"""The C++ that every layer's kernels are compiled with."""

from permeq_codegen.backends.native.runtime import runtime_text

_CPP_RUNTIME = runtime_text("exports.hpp")
