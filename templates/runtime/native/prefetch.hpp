// Memory that will be needed soon, fetched a little at a time during a multiply.
#pragma once
#include <cstdint>

#include "vectors.hpp"

class Prefetcher {
 public:
  // `rows` runs of `length` numbers, each `stride` after the last.
  void add(const Real* first, Index rows, Index stride, Index length) {
    if (stride == length) length *= rows, rows = 1;
    if (count_ == kMost || rows == 0) return;
    const Index start = Index(first), number = sizeof(Real);
    const Index lines = (length * number + kLine - 1) / kLine;
    spans_[count_++] = {start, rows, stride * number - lines * kLine, lines, lines};
    lines_ += rows * lines;
  }

  // Sets the pace so as to be done after this many multiplies of vectors.
  void spread(Index multiplies) {
    pace_ = smaller(lines_ * kMultipliesPerStep / (multiplies + 1) + 1, 24);
  }

  void clear() { count_ = done_ = lines_ = 0; }

  // Asks for a few lines in the L2 cache, and says whether any are left.
  __attribute__((always_inline)) bool step() {
    if (done_ == count_) return false;
    Span& span = spans_[done_];
    Index at = span.at, left = span.left;
    for (Index line = pace_; line--;) {
      __builtin_prefetch(reinterpret_cast<const void*>(at), 0, 2);
      at += kLine;
      if (--left) continue;
      if (--span.rows == 0) return ++done_ < count_;
      at += span.gap, left = span.lines;
    }
    span.at = at, span.left = left;
    return true;
  }

  static constexpr int kMultipliesPerStep = 192;

 private:
  static constexpr Index kLine = 64, kMost = 256;
  struct Span {
    Index at, rows, gap, lines, left;  // `left` of the `lines` in this row
  } spans_[kMost];
  Index count_ = 0, done_ = 0, lines_ = 0, pace_ = 0;
};
