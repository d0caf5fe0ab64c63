// A loop over the real cells of a tensor, shared out among the threads.
#pragma once
#include "cells.hpp"

void share_cells(Call& call, Axes axes, Index vectors, Function<const Rows&> body);

// body(s, i, ...) for every real cell.
template <int Channels, int Order, class Body>
void each(Call& call, Axes axes, const Body& body) {
  const auto loop = [&](const Run& run, Index skip, Index length) {
    constexpr int last = larger(Order - 1, 0);
    At at = run.at;
    for (at[last] += skip; length--; at[last]++) visit<Order>(body, run.sample, at);
  };
  share_cells(call, axes, Cover<Channels>::count,
              [&](const Rows& rows) __attribute__((flatten)) { rows.each_run(loop); });
}

#ifndef PERMEQ_LAYER_ONLY
PERMEQ_COMMON void share_cells(Call& call, Axes axes, Index vectors,
                               Function<const Rows&> body) {
  const Memory::Scope scope{call.memory};
  const Cells cells(call, axes, list_every_cell);
  call.split({0, cells.rows}, call.tasks(cells.rows * vectors),
             [&](Range rows) { body(cells.find(rows)); });
}
#endif
