// The contractions of a product, as lazy expressions on a cell's channels.
#pragma once
#include "vectors.hpp"

// A factor with one channel serves every channel.
template <int Channels>
inline auto any_width(Cell<Channels> cell) {
  if constexpr (Channels == 1) return Constant{*cell.data};
  else return cell;
}

template <class Summand>
struct Total {
  static constexpr int channels = 0;
  Index count;
  Summand term;

  template <int Lanes>
  auto get(int c) const {
    typename Simd<Lanes>::Vector sum{};
    for (Index k = 0; k < count; k++) sum += term(k).template get<Lanes>(c);
    return sum;
  }
};

// The sum of term(k) for k below count.
template <class Summand>
inline Total<Summand> total(Index count, Summand term) {
  return {count, term};
}
