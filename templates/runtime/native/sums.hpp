// Sums over one index of a tensor, shared out among the threads.
#pragma once
#include <algorithm>

#include "cells.hpp"

// kDown sums over a tensor's first axis, and kAlong over a later one.
enum Direction { kAlong, kDown };

// A task's share of one sample: `part` of a range [0, whole). It is taken in slabs
// along the first axis, each of which stays in the cache for all the sums.
struct Share {
  Index s;
  Range part;
  Index whole, slab, slabs;

  // into(s, i, ...) = the sum of term(s, i, ..., k) over the entities k of a set.
  template <Direction Lies, int Channels, int Order, Home Lives, class Summand>
  void sum(const Tensor<Channels, Order, Lives>& into, const Set& over,
           const Summand& term) const {
    using Vectors = Cover<Channels>;
    constexpr int lanes = Vectors::lanes;
    // The stack is small, so wide cells go in pieces. The short piece comes first, to
    // keep the last two vectors, which may overlap, together.
    constexpr int most = smaller(Vectors::count, 256), odd = Vectors::count % most;
    const Index sample = s;
    const auto add = [&](Real* out, const At& at, Range ks) __attribute__((flatten)) {
      for (int end = odd ? odd : most; end <= Vectors::count; end += most) {
        const int first = odd ? larger(end - most, 0) : end - most;
        const int count = odd ? end - first : most;
        typename Simd<lanes>::Vector total[most] = {};
        for (Index k = ks.first; k < ks.last; k++) {
          const auto value = visit<Order>(term, sample, at, k);
#pragma GCC unroll 16
          for (int v = 0; v < count; v++)
            total[v] += value.template get<lanes>(Vectors::start(first + v));
        }
        if (ks.first) {
#pragma GCC unroll 16
          for (int v = 0; v < count; v++)
            total[v] += load<lanes>(out + Vectors::start(first + v));
        }
#pragma GCC unroll 16
        for (int v = 0; v < count; v++)
          store<lanes>(out + Vectors::start(first + v), total[v]);
      }
    };
    sweep(into, {0, over.size[s]}, Lies, add);
  }

  // add(cell, at, ks) for this share's cells of `into`, and its part of `ks`.
  void sweep(const Storage& into, Range ks, Direction lies,
             Function<Real*, const At&, Range> add) const;
};

// body(share) slab by slab, so that one read from memory serves all of its sums.
void reduce(Call& call, Axes axes, Index channels, Function<const Share&> body);

#ifndef PERMEQ_LAYER_ONLY
PERMEQ_COMMON void Share::sweep(const Storage& into, Range ks, Direction lies,
                                Function<Real*, const At&, Range> add) const {
  const Axes& axes = into.axes;
  const double count = double(axes.cells(s));
  Range cells{Index(double(part.first) / double(whole) * count),
              Index(double(part.last) / double(whole) * count)};
  if (lies == kDown) ks = ks.part(slab, slabs);
  else cells = cells.part(slab, slabs);
  if (cells.count() == 0) return;
  constexpr Index most = 512;  // terms at a time: one long sum would lose digits
  At at{};
  Index rest = cells.first;
  for (int axis = axes.order; axis--; rest /= axes.size(s, axis))
    at[axis] = rest % axes.size(s, axis);
  for (Index cell = cells.first; cell < cells.last; cell++) {
    Real* out = into.data + (into.start[s] + cell) * into.channels;
    Index k = ks.first;
    do add(out, at, {k, std::min(ks.last, k + most)});
    while ((k += most) < ks.last);
    for (int axis = axes.order; axis-- && ++at[axis] == axes.size(s, axis);)
      at[axis] = 0;
  }
}

PERMEQ_COMMON void reduce(Call& call, Axes axes, Index channels,
                          Function<const Share&> body) {
  Index total = 0;
  for (Index s = 0; s < call.samples; s++) total += axes.cells(s) + 1;
  const Index tasks = call.tasks(total * round_up(channels, kLanes) / kLanes);
  call.split({0, total}, tasks, [&](Range left) {
    for (Index s = 0; left.last > 0; s++) {
      const Index whole = axes.cells(s) + 1;
      const Range part{std::max<Index>(left.first, 0), std::min(left.last, whole)};
      Index slabs = part.count() * channels / 32768;
      for (int axis = 0; axis < axes.order; axis++)
        slabs = std::max<Index>(std::min(slabs, axes.size(s, axis) / 6), 1);
      for (Index slab = 0; part.count() > 0 && slab < slabs; slab++)
        body({s, part, whole, slab, slabs});
      left = {left.first - whole, left.last - whole};
    }
  });
}
#endif
