// Adding to the diagonal of a tensor.
#pragma once
#include "vectors.hpp"

// The cell if `condition` holds, or else zeros.
template <int Channels>
inline Cell<Channels> when(bool condition, Cell<Channels> cell) {
  alignas(64) static Real zeros[Channels];
  return {condition ? cell.data : zeros};
}
