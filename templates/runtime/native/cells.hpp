// The order in which the real cells of a batch are visited.
#pragma once
#include <algorithm>

#include "tensors.hpp"

// body(s, i, ..., more...), with the first `Order` indices of `at`.
template <int Order, class Body, class... More>
inline auto visit(const Body& body, Index s, const At& at, More... more) {
  if constexpr (Order == 0) return body(s, more...);
  else return visit<Order - 1>(body, s, at, at[Order - 1], more...);
}

// The cells of a sample from `at` along the last axis, as the rows from `row` on. The
// next run tells where it ends.
struct Run {
  Index row, sample;
  At at;
};

// Some consecutive rows, and the run in which they start.
struct Rows : Range {
  const Run* runs;

  // Other rows, which start no earlier.
  Rows later(Range range) const {
    const Run* run = runs;
    while (range.count() && run[1].row <= range.first) run++;
    return {range, run};
  }

  // body(run, skip, length) for the part of each run that lies in these rows.
  template <class Body>
  void each_run(const Body& body) const {
    const Run* run = runs;
    for (Index row = first, end = last; row < end; row = (++run)->row)
      body(*run, row - run->row, smaller(end, run[1].row) - row);
  }
};

class Cells;
using Lister = void(Cells&, Index s, int ties);  // which calls Cells::add
Lister list_every_cell;

#ifndef PERMEQ_LAYER_ONLY
// Numbers the cells of a batch as rows. Those with equal indices may be listed apart:
// first come the cells with no such tie, then those with one, and then with two.
class Cells {
 public:
  const Axes axes;
  Index rows = 0;

  Cells(Call& call, Axes of, Lister* list) : axes(of) {
    for (const bool fill : {false, true}) {  // the first time only counts
      if (fill) runs_ = call.memory.take<Run>(count_ + 1);
      count_ = rows = 0;
      for (int ties = 0; ties < 3; starts_[++ties] = rows)
        for (Index s = 0; s < call.samples; s++) list(*this, s, ties);
    }
    runs_[count_].row = rows;
  }

  // Adds a run along the last axis.
  void add(Index s, const At& at, Index length) {
    if (length <= 0) return;
    if (runs_) runs_[count_] = {rows, s, at};
    count_++;
    rows += length;
  }

  Range with_ties(int ties) const { return {starts_[ties], starts_[ties + 1]}; }

  Rows find(Range range) const {
    const auto before = [](Index row, const Run& run) { return row < run.row; };
    const Run* next = std::upper_bound(runs_, runs_ + count_, range.first, before);
    return {range, count_ ? next - 1 : next};
  }

 private:
  Run* runs_ = nullptr;
  Index count_ = 0, starts_[4] = {};
};

PERMEQ_COMMON void list_every_cell(Cells& cells, Index s, int ties) {
  const Axes& axes = cells.axes;
  const Index length = axes.order ? axes.size(s, axes.order - 1) : 1;
  for (Index i = 0; !ties && i < (axes.order > 1 ? axes.size(s, 0) : 1); i++)
    for (Index j = 0; j < (axes.order > 2 ? axes.size(s, 1) : 1); j++)
      cells.add(s, {i, j, 0}, length);
}
#endif
