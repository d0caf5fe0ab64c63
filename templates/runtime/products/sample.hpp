// The contraction of one sample whose tensors have every cell.
#pragma once
#include <array>
#include <cstring>

#include "../products/sums.hpp"

using Offsets = std::array<Index, kOperands>;  // a place in each operand

// Nested loops over some letters. The first added is the innermost.
struct Loops {
  int depth = 0;
  Index count = 1, sizes[26];
  Offsets strides[26];

  Loops() { sizes[0] = 1, strides[0] = {}; }

  void add(Index size, const Offsets& stride) {
    sizes[depth] = size, strides[depth++] = stride, count *= size;
  }

  Offsets at(Index step, Offsets from = {}) const {
    for (int d = 0; step; d++) {
      const Index index = d + 1 < depth ? step % sizes[d] : step;
#pragma GCC unroll 5
      for (int x = 0; x < kOperands; x++) from[x] += index * strides[d][x];
      step = d + 1 < depth ? step / sizes[d] : 0;
    }
    return from;
  }
};

// The letters, sorted into loops. In a matrix product, only the first factor and the
// result have `rows`, and likewise `columns`. The result's other letters are `outer`.
struct Sample {
  Loops outer, rows, columns, summed;
  Offsets cells;

  __attribute__((noinline)) Sample(const Contraction& c, Index sample) {
    Offsets strides[26];
    int owners[26] = {}, letters[26], count = 0;  // an owner is a bit for an operand
    for (int x = 0; x <= c.factors; x++) {
      const Operand& operand = c.operands[x];
      cells[x] = 1;
      for (std::size_t axis = std::strlen(operand.letters); axis--;) {
        const int l = operand.letters[axis] - 1;
        if (!owners[l]) letters[count++] = l, strides[l] = {};
        owners[l] |= 1 << x;
        strides[l][x] = cells[x] * operand.channels;
        cells[x] *= c.size(l, sample);
      }
    }
    constexpr int kRow = 0b011, kColumn = 0b101, kSummed = 0b110;
    const auto has = [&](int kind) {
      return std::any_of(letters, letters + count,
                         [&](int l) { return owners[l] == kind; });
    };
    const bool is_matrix_product = c.factors == 2 && has(kRow) && has(kColumn) &&
                                   has(kSummed) && cells[1] && cells[2] &&
                                   c.operands[0].channels == c.channels;
    for (int i = 0; i < count; i++) {
      const int l = letters[i];
      Loops* loops = owners[l] & 1 ? &outer : &summed;
      if (is_matrix_product && owners[l] == kRow) loops = &rows;
      if (is_matrix_product && owners[l] == kColumn) loops = &columns;
      loops->add(c.size(l, sample), strides[l]);
    }
  }
};

// These cells of the result, one at a time. `origin` is where the sample starts.
inline void sum_cells(const Contraction& c, const Sample& s, Offsets origin,
                      Range cells) {
  const Index run = s.summed.sizes[0], runs = run ? s.summed.count / run : 0;
  for (Index cell = cells.first; cell < cells.last; cell++) {
    const Offsets at = s.outer.at(cell, origin);
    sum_row(c, c.operands[0].data + at[0], [&](auto add) {
      for (Index i = 0; i < runs; i++) {
        const Offsets first = s.summed.at(i * run, at);
        add(run, [&](int f, Index t) {
          return c.operands[f].data + first[f] + t * s.summed.strides[0][f];
        });
      }
    });
  }
}
