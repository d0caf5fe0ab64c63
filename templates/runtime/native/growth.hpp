// The factors of a layer with exponents.
#pragma once
#include "call.hpp"

// What each op's operand is multiplied by, in each sample.
template <int Ops, int Channels>
struct Growth {
  Real* data;

  explicit Growth(Call& call) : data(call.next(call.samples * Ops * Channels)) {}
  Cell<Channels> operator()(Index s, Index op) const {
    return {data + (s * Ops + op) * Channels};
  }
};
