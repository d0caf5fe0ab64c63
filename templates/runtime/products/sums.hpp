// One row of a contraction's result, as a sum of products of rows. Needs `kMostLanes`.
#pragma once
#include <algorithm>
#include <numeric>

#include "../native/call.hpp"

constexpr int kWidth = std::min(kLanes, kMostLanes);  // never above the channels
using Vector = Simd<kWidth>::Vector;
constexpr int kOperands = 5;  // the result, and up to four factors

struct Operand {
  Real* data;
  Index rows, channels;  // one channel serves every channel
  const Index* matches;  // if tuples of cells are listed: its row in each tuple
  char letters[32];      // numbered from 1
};

struct Contraction {
  Call::Fork fork;
  Index threads, factors, channels, samples;
  const Index* sizes;  // [letters, samples], if every cell is stored
  // Otherwise tuples are listed: result row r sums from starts[r] to starts[r + 1].
  const Index* starts;
  Operand operands[kOperands];

  Index size(int letter, Index sample) const {
    return sizes[letter * samples + sample];
  }
  bool is_pair() const {
    return factors == 2 && operands[0].channels == channels &&
           operands[1].channels == channels && operands[2].channels == channels;
  }
  Index vectors() const { return (channels + kWidth - 1) / kWidth; }
  // The last vector overlaps the one before, so that none passes the end of a row.
  Index first_channel(Index v) const { return std::min(v * kWidth, channels - kWidth); }
};

inline Vector vector_of(const Real* row, Index channel, bool is_shared) {
  return is_shared ? *row - Vector{} : load<kWidth>(row + channel);
}

// Vectors `first` to `first + Count` of one result row. `terms` calls its argument with
// runs of terms: their number, and row(f, t), which is factor f's row in term t.
// `IsPair` promises two factors, and that no operand has one channel for all.
template <int Count, bool IsPair, class Terms>
inline void sum_vectors(const Contraction& c, Index first, Real* out, Terms terms) {
  constexpr Index kLongestRun = 1024;  // one long running sum would lose digits
  Index channel[Count];
  Vector totals[Count] = {};
#pragma GCC unroll 4
  for (int v = 0; v < Count; v++) channel[v] = c.first_channel(first + v);
  terms([&](Index count, auto row) {
    for (Index t = 0; t < count;) {
      Vector sums[Count] = {};
      for (const Index end = std::min(count, t + kLongestRun); t < end; t++) {
        Vector products[Count];
#pragma GCC unroll 4
        for (int f = 1; f < kOperands; f++) {
          if (f > 2 && (IsPair || f > c.factors)) break;
          const bool is_shared = !IsPair && c.operands[f].channels == 1;
          const Real* from = row(f, t);
#pragma GCC unroll 4
          for (int v = 0; v < Count; v++) {
            const Vector x = vector_of(from, channel[v], is_shared);
            products[v] = f == 1 ? x : products[v] * x;
          }
        }
#pragma GCC unroll 4
        for (int v = 0; v < Count; v++) sums[v] += products[v];
      }
#pragma GCC unroll 4
      for (int v = 0; v < Count; v++) totals[v] += sums[v];
    }
  });
  if (IsPair || c.operands[0].channels == c.channels) {
#pragma GCC unroll 4
    for (int v = 0; v < Count; v++) store<kWidth>(out + channel[v], totals[v]);
    return;
  }
  // The gradient of a factor with one channel is summed over the channels.
  Real lanes[kWidth], total = first ? *out : 0;
#pragma GCC unroll 4
  for (int v = 0; v < Count; v++) {
    store<kWidth>(lanes, totals[v]);
    const Index overlap = (first + v) * kWidth - channel[v];
    total = std::accumulate(lanes + overlap, lanes + kWidth, total);
  }
  *out = total;
}

template <bool IsPair = false, class Terms>
inline void sum_row(const Contraction& c, Real* out, Terms terms) {
  Index v = 0;
  for (; v + 4 <= c.vectors(); v += 4) sum_vectors<4, IsPair>(c, v, out, terms);
  for (; v + 2 <= c.vectors(); v += 2) sum_vectors<2, IsPair>(c, v, out, terms);
  if (v < c.vectors()) sum_vectors<1, IsPair>(c, v, out, terms);
}

// These result rows, from listed tuples.
template <bool IsPair>
__attribute__((flatten)) void sum_tuples(const Contraction& shared, Range rows) {
  const Contraction c = shared;  // which no store can change, so it stays in registers
  constexpr Index kAhead = 16;  // tuples, to hide the wait for rows in no order
  const Index last = c.starts[c.operands[0].rows] - 1;
  for (Index r = rows.first; r < rows.last; r++) {
    const Index first = c.starts[r];
    const auto row = [&](int f, Index t) {
      const Operand& x = c.operands[f];
      const Index ahead = std::min(first + t + kAhead, last);
      const Real* next = x.data + x.matches[ahead] * x.channels;
      __builtin_prefetch(next);
      __builtin_prefetch(next + x.channels - 1);
      return x.data + x.matches[first + t] * x.channels;
    };
    sum_row<IsPair>(c, c.operands[0].data + r * c.operands[0].channels,
                    [&](auto add) { add(c.starts[r + 1] - first, row); });
  }
}
