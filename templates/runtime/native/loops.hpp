// Loops over the real cells of a batch, shared out among the threads.
#pragma once
#include <algorithm>
#include <cstring>

#include "tensors.hpp"

// body(s, i, ..., more...), with the first `Order` indices of `at`.
template <int Order, class Body, class... More>
inline auto visit(const Body& body, Index s, const At& at, More... more) {
  if constexpr (Order == 0) return body(s, more...);
  else return visit<Order - 1>(body, s, at, at[Order - 1], more...);
}

// Numbers the cells of a batch as rows. Of those that differ by a permutation of the
// last `sorted` axes it takes one, tile by tile, so that mirror images lie close too.
// Those with a tie between two of these indices come later, and with two ties last.
class Cells {
 public:
  Index rows = 0;

  __attribute__((noinline)) Cells(Call& call, Axes axes, int sorted)
      : axes_(axes), last_(std::max(axes.order - 1, 0)), tiled_(axes.order - sorted) {
    for (const bool fill : {false, true}) {
      if (fill) runs_ = call.memory.take<Run>(count_ + 1);
      count_ = rows = 0;
      for (int ties = 0; ties < 3; starts_[++ties] = rows)
        for (Index s = 0; s < call.samples && (ties == 0 || ties < sorted); s++)
          ties ? tied(s, ties) : tiles(s, {});
    }
    runs_[count_].row = rows;
  }

  Range with_ties(int ties) const { return {starts_[ties], starts_[ties + 1]}; }

  // body(row, s, at, length) for each run of `length` cells along the last axis.
  template <class Body>
  void runs(Range range, const Body& body) const {
    const Run* run = find(range.first);
    for (Index row = range.first; row < range.last; run++) {
      At at = run->at;
      for (int axis = 0; axis < kMaxOrder; axis++)
        at[axis] += axis == last_ ? row - run->row : 0;
      const Index end = std::min(range.last, run[1].row);
      body(row, run->sample, at, end - row);
      row = end;
    }
  }

 private:
  struct Run {
    Index row, sample;
    At at;
  };

  Index side() const { return axes_.order - tiled_ > 2 ? 16 : 32; }  // of a tile

  __attribute__((noinline)) const Run* find(Index row) const {
    const auto before = [](Index first, const Run& run) { return first < run.row; };
    return count_ ? std::upper_bound(runs_, runs_ + count_, row, before) - 1 : runs_;
  }

  // Loops over the tiles' corners, one axis after another.
  template <int Axis = 0>
  __attribute__((noinline)) void tiles(Index s, At corner) {
    if constexpr (Axis < kMaxOrder)
      if (Axis < last_ || (Axis == last_ && Axis >= tiled_ && axes_.order)) {
        if (Axis && Axis > tiled_) corner[Axis] = corner[Axis - 1];
        for (; corner[Axis] < axes_.size(s, Axis);
             corner[Axis] += Axis < tiled_ ? 1 : side())
          tiles<Axis + 1>(s, corner);
        return;
      }
    tile(s, corner);
  }

  template <int Axis = 0>
  __attribute__((noinline)) void tile(Index s, At at) {
    Index end = axes_.order ? axes_.size(s, Axis) : 1;
    if (Axis >= tiled_) end = std::min(end, at[Axis] + side());
    else if (Axis < last_) end = at[Axis] + 1;
    if (Axis && Axis > tiled_) at[Axis] = std::max(at[Axis], at[Axis - 1] + 1);
    if (Axis == last_) return add(s, at, end - at[Axis]);
    if constexpr (Axis + 1 < kMaxOrder)
      for (; at[Axis] < end; at[Axis]++) tile<Axis + 1>(s, at);
  }

  // A single tie is between the first two of the sorted axes.
  __attribute__((noinline)) void tied(Index s, int ties) {
    const Index n = axes_.size(s, last_);
    for (Index i = 0; i < n; i++) {
      if (tiled_ == 1) {
        for (Index first = 0; first < axes_.size(s, 0); first++)
          add(s, {first, i, i}, 1);
      } else if (ties == last_) {
        add(s, {i, i, i}, 1);
      } else {
        add(s, {i, i, 0}, i);
        add(s, {i, i, i + 1}, n - i - 1);
      }
    }
  }

  void add(Index s, const At& at, Index length) {
    if (length <= 0) return;
    if (runs_) runs_[count_] = {rows, s, at};
    count_++;
    rows += length;
  }

  Axes axes_;
  int last_, tiled_;  // the last axis, and the first of the sorted ones
  Run* runs_ = nullptr;
  Index count_ = 0, starts_[4] = {};
};

// body(s, i, ...) for every real cell.
template <int Channels, int Order, class Body>
void each(Call& call, Axes axes, const Body& body) {
  const Memory::Scope scope{call.memory};
  const Cells cells(call, axes, 0);
  const Index tasks = call.tasks(cells.rows * Cover<Channels>::count);
  call.split({0, cells.rows}, tasks, [&](Range own) __attribute__((flatten)) {
    cells.runs(own, [&](Index, Index s, At at, Index length) {
      for (; length--; at[std::max(Order - 1, 0)]++) visit<Order>(body, s, at);
    });
  });
}

// kDown sums over a tensor's first axis, and kAlong over a later one.
enum Direction { kAlong, kDown };

// A task's share of one sample: the part `own` of a range [0, whole). It is taken in
// slabs along the first axis, each of which stays in the cache for all the sums.
struct Share {
  Index s;
  Range own;
  Index whole, slab, slabs;

  // into(s, i, ...) = the sum of term(s, i, ..., k) over the entities k of a set.
  template <Direction Lies, int Channels, int Order, Home Lives, class Term>
  void sum(const Tensor<Channels, Order, Lives>& into, const Set& over,
           const Term& term) const {
    using Vectors = Cover<Channels>;
    constexpr int lanes = Vectors::lanes;
    const Index sample = s;
    // So many vectors at a time, as the stack is small. Only the last two can overlap,
    // and so they are in the same part.
    constexpr int most = std::min(Vectors::count, 256), odd = Vectors::count % most;
    const auto add = [&](Real* out, const At& at, Range ks) __attribute__((flatten)) {
      for (int end = odd ? odd : most; end <= Vectors::count; end += most) {
        const int first = std::max(end - most, 0), count = end - first;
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

  __attribute__((noinline)) void sweep(const Storage& into, Range ks, Direction lies,
                                       Function<Real*, const At&, Range> add) const {
    const Axes& axes = into.axes;
    const double count = double(axes.cells(s));
    Range cells{Index(double(own.first) / double(whole) * count),
                Index(double(own.last) / double(whole) * count)};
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
};

// body(share) slab by slab, so that one read from memory serves all of its sums.
inline void reduce(Call& call, Axes axes, Index channels, Function<Share> body) {
  Index total = 0;
  for (Index s = 0; s < call.samples; s++) total += axes.cells(s) + 1;
  const Index tasks = call.tasks(total * round_up(channels, kLanes) / kLanes);
  call.split({0, total}, tasks, [&](Range own) {
    for (Index s = 0; own.last > 0; s++) {
      const Index whole = axes.cells(s) + 1;
      const Range part{std::max<Index>(own.first, 0), std::min(own.last, whole)};
      Index slabs = part.count() * channels / 32768;
      for (int axis = 0; axis < axes.order; axis++)
        slabs = std::max<Index>(std::min(slabs, axes.size(s, axis) / 6), 1);
      for (Index slab = 0; part.count() > 0 && slab < slabs; slab++)
        body({s, part, whole, slab, slabs});
      own = {own.first - whole, own.last - whole};
    }
  });
}

// Zeros in those of `size` numbers that have a padded entity on this axis or later.
__attribute__((noinline)) inline void clear_padding(Real* data, Index size,
                                                    const Axes& axes, int axis,
                                                    Index s) {
  if (size == 0) return;
  const Set& set = *axes.sets[axis];
  const Index slice = size / set.extent[s];
  for (Index i = 0, next = 0; i <= set.size[s]; i++) {
    const Index place = i < set.size[s] ? set.place(s, i) : set.extent[s];
    if (place > next)
      std::memset(data + next * slice, 0, (place - next) * slice * sizeof(Real));
    if (i < set.size[s] && axis + 1 < axes.order)
      clear_padding(data + place * slice, slice, axes, axis + 1, s);
    next = place + 1;
  }
}

// Readies a tensor of which the kernels will write the real cells, if it is wanted.
inline void prepare(Call& call, const Storage& of) {
  const Index size = of.start[call.samples] * of.channels;
  if (!of.data) return;
  call.memory.advise(of.data, size * Index(sizeof(Real)));
  const auto masked = [](const Set* set) { return set->stride > 0; };
  if (std::none_of(of.axes.sets, of.axes.sets + of.axes.order, masked)) return;
  call.split({0, call.samples}, call.tasks(size / kLanes), [&](Range own) {
    for (Index s = own.first; s < own.last; s++)
      clear_padding(of.data + of.start[s] * of.channels,
                    (of.start[s + 1] - of.start[s]) * of.channels, of.axes, 0, s);
  });
}
