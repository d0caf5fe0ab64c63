// Kernels write real cells only. The padding of a masked tensor is zeroed first.
#pragma once
#include <algorithm>
#include <cstring>

#include "tensors.hpp"

// Readies a tensor that the kernels will fill in, if it is wanted.
void prepare(Call& call, const Storage& tensor);

#ifndef PERMEQ_LAYER_ONLY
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

PERMEQ_COMMON void prepare(Call& call, const Storage& tensor) {
  const Axes& axes = tensor.axes;
  const Index size = tensor.start[call.samples] * tensor.channels;
  if (!tensor.data) return;
  call.memory.advise(tensor.data, size * Index(sizeof(Real)));
  const auto masked = [](const Set* set) { return set->stride > 0; };
  if (std::none_of(axes.sets.data(), axes.sets.data() + axes.order, masked)) return;
  call.split({0, call.samples}, call.tasks(size / kLanes), [&](Range samples) {
    for (Index s = samples.first; s < samples.last; s++)
      clear_padding(tensor.data + tensor.start[s] * tensor.channels,
                    (tensor.start[s + 1] - tensor.start[s]) * tensor.channels, axes, 0,
                    s);
  });
}
#endif
