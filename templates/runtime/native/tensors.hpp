// Addressing. Kernels count real entities only: x(s, i, j) is the cell of sample s
// at its i-th and j-th, wherever a mask or a packing has put them.
#pragma once
#include <algorithm>
#include <array>
#include <utility>

#include "call.hpp"

struct Set {
  Index* size;    // each sample's real entities
  Index* extent;  // and the length of its axis in the caller's tensors
  Index* places;  // where they lie on that axis
  Index stride;   // between two samples' places; 0 without a mask
  Real* factors;

  explicit Set(Call& call);

  Index place(Index s, Index i) const { return places[s * stride + i]; }

  // What the layer's aggregation multiplies a sum over this set by.
  Constant scale(Index s) const { return {factors[s]}; }
};

using At = std::array<Index, kMaxOrder>;

// The index set of each axis.
struct Axes {
  int order;
  std::array<const Set*, kMaxOrder> sets;

  template <class... Sets>
  Axes(const Sets&... each) : order(sizeof...(each)), sets{&each...} {}

  bool operator==(const Axes& other) const {
    return sets == other.sets;
  }
  Index size(Index s, int axis) const { return sets[axis]->size[s]; }
  Index cells(Index s, bool padded = false) const {
    Index count = 1;
    for (int axis = 0; axis < order; axis++)
      count *= padded ? sets[axis]->extent[s] : size(s, axis);
    return count;
  }
};

enum Home {
  kGiven,  // one of the caller's tensors, the next of the call's arguments
  kLocal,  // in scratch memory, without padding
  kKept,   // the same, but in the caller's memory, for the backward pass to read
};

struct Storage {
  Axes axes;
  Index channels;
  Index* start;  // each sample's first cell, and then the number of cells
  Real* data;
  const Storage* earlier = nullptr;  // the caller's tensors form a list

  Storage(Call& call, const Axes& of, Index width, Home home);
};

template <int Channels, int Order, Home Lives>
struct Tensor : Storage {
  Tensor(Call& call, const Axes& of) : Storage(call, of, Channels, Lives) {}

  template <class... Indices>
  Cell<Channels> operator()(Index s, Indices... indices) const {
    static_assert(sizeof...(indices) == Order);
    [[maybe_unused]] const Set* const* set = axes.sets.data();
    Index cell = 0;
    if constexpr (Lives == kGiven)
      ((cell = cell * (*set)->extent[s] + (*set)->place(s, indices), set++), ...);
    else ((cell = cell * (*set)->size[s] + indices, set++), ...);
    return {data + (start[s] + cell) * Channels};
  }
};

template <int Channels, int Order>
using Given = Tensor<Channels, Order, kGiven>;
template <int Channels, int Order>
using Local = Tensor<Channels, Order, kLocal>;
template <int Channels, int Order>
using Kept = Tensor<Channels, Order, kKept>;

template <int Rows, int Channels>
struct Bias {
  Real* data;

  explicit Bias(Call& call) : data(call.next(Rows * Channels)) {}
  Cell<Channels> operator[](Index row) const { return {data + row * Channels}; }
};

// The [ops, in, out] weights between two tensors, and their gradient if it is wanted.
struct Weights {
  const Real* value;
  Real* gradient;

  Weights(Call& call, Index size);
};

// One op's [in, out] part of those. An op that is left out has none.
struct Matrix {
  const Weights* all;
  Index start;

  const Real* value() const { return all ? all->value + start : nullptr; }
  Real* gradient() const {
    return all && all->gradient ? all->gradient + start : nullptr;
  }
};

template <int Ops, int In, int Out>
struct Weight : Weights {
  explicit Weight(Call& call) : Weights(call, Index(Ops) * In * Out) {}
  Matrix operator[](Index op) const { return {this, op * In * Out}; }
};

#ifndef PERMEQ_LAYER_ONLY
PERMEQ_COMMON Set::Set(Call& call) {
  const SetArgument given = *call.sets++;
  size = call.memory.take<Index>(call.samples);
  extent = call.memory.take<Index>(call.samples);
  factors = call.memory.take<Real>(call.samples);
  stride = given.mask ? given.extent : 0;
  Index longest = 0;
  for (Index s = 0; s < call.samples; s++) {
    size[s] = extent[s] = given.sizes ? given.sizes[s] : given.extent;
    if (size[s] < 0) misfit();
    longest = std::max(longest, extent[s]);
  }
  places = call.memory.take<Index>(stride ? call.samples * stride : longest);
  for (Index i = 0; i < longest; i++) places[i] = i;
  for (Index s = 0; s < call.samples; s++) {
    if (stride) size[s] = 0;
    for (Index i = 0; i < stride; i++)
      if (given.mask[s * stride + i]) places[s * stride + size[s]++] = i;
    const double mean = double(std::max<Index>(size[s], 1));
    factors[s] = Real(1 / (given.divisor > 0 ? given.divisor : mean));
  }
}

PERMEQ_COMMON Storage::Storage(Call& call, const Axes& of, Index width, Home home)
    : axes(of), channels(width), start(call.memory.take<Index>(call.samples + 1)) {
  start[0] = 0;
  for (Index s = 0; s < call.samples; s++)
    start[s + 1] = start[s] + axes.cells(s, home == kGiven);
  const Index size = start[call.samples] * channels;
  if (home == kGiven) data = call.next(size);
  else if (home == kLocal || !call.keeps) data = call.memory.take<Real>(size);
  else data = call.kept ? call.kept + call.kept_size : nullptr;
  if (home == kGiven) earlier = std::exchange(call.given, this);
  if (home == kKept) call.kept_size += round_up(size, 16);
}

PERMEQ_COMMON Weights::Weights(Call& call, Index size)
    : value(call.next(size)), gradient(call.next(size)) {
  call.memory.advise(gradient, size * Index(sizeof(Real)));
}
#endif
