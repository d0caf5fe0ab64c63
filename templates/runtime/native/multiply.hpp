// The matrix multiply, on tiles that stay in registers.
#pragma once
#include <algorithm>

#include "call.hpp"
#include "prefetch.hpp"

// c (+)= a b. The strides are between a's rows, along its depth, and between the rows
// of b and of c.
template <int Height, int Vectors, Index ARow, Index ADepth, Index BRow, Index CRow>
__attribute__((noinline)) void tiles(Index count, Index depth, const Real* a,
                                     const Real* b, Real* c, bool add,
                                     Prefetcher& ahead) {
  constexpr Index step = Prefetcher::kMultipliesPerStep / (Height * Vectors);
  for (; count--; a += Height * ARow, c += Height * CRow) {
    Simd<kLanes>::Vector total[Height][Vectors] = {};
    Index k = 0;
    do {
      const Index end = ahead.step() ? std::min(depth, k + step) : depth;
      do {
        Simd<kLanes>::Vector row[Vectors];
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; v++) row[v] = load(b + k * BRow + v * kLanes);
#pragma GCC unroll 12
        for (int r = 0; r < Height; r++) {
          const Real factor = a[r * ARow + k * ADepth];
#pragma GCC unroll 4
          for (int v = 0; v < Vectors; v++) total[r][v] += factor * row[v];
        }
      } while (++k < end);
    } while (k < depth);
    if (add) {
#pragma GCC unroll 24
      for (int t = 0; t < Height * Vectors; t++)
        total[t / Vectors][t % Vectors] +=
            load(c + t / Vectors * CRow + t % Vectors * kLanes);
    }
#pragma GCC unroll 24
    for (int t = 0; t < Height * Vectors; t++)
      store(c + t / Vectors * CRow + t % Vectors * kLanes,
            total[t / Vectors][t % Vectors]);
  }
}

using Tiles = void (*)(Index, Index, const Real*, const Real*, Real*, bool,
                       Prefetcher&);

constexpr int kRowStep = 24;  // every tile's height divides it

// A [height, width] matrix stored as strips of columns, each as wide as a tile.
struct Strips {
  int height, vectors, tile_vectors, tile_rows, width, count, last_vectors;
  Index strip_size, size;

  constexpr Strips(int rows, int columns)
      : height(rows),
        vectors((columns + kLanes - 1) / kLanes),
        tile_vectors(std::min(vectors, kRegisters == 32 ? 4 : 2)),
        tile_rows(std::min(12, kRegisters * 3 / 4 / tile_vectors)),
        width(tile_vectors * kLanes),
        count((vectors + tile_vectors - 1) / tile_vectors),
        last_vectors(vectors - (count - 1) * tile_vectors),
        strip_size(Index(height) * width),
        size(count * strip_size) {}

  Index at(Index strip, Index row) const { return strip * strip_size + row * width; }
};

// c (+)= a b, for a [rows, K] and b [K, N] in strips. Rows are rounded up to a tile.
struct Multiply {
  Strips shape;
  Index c_row;
  Tiles whole, last;

  template <int K, int N, Index ARow, Index CRow>
  static constexpr Multiply of() {
    constexpr Strips b(K, N);
    return {b, CRow, tiles<b.tile_rows, b.tile_vectors, ARow, 1, b.width, CRow>,
            tiles<b.tile_rows, b.last_vectors, ARow, 1, b.width, CRow>};
  }

  // Without `cells` to fetch, it fetches its own matrices, which are then large.
  void operator()(Range strips, Index rows, const Real* a, const Real* b, Real* c,
                  bool add, Prefetcher* cells) const {
    const Index step = even_step(shape.height, 128);  // which fits the first cache
    const Index count = (rows + shape.tile_rows - 1) / shape.tile_rows;
    Prefetcher own;
    for (Index k = 0; k < shape.height; k += step)
      for (Index strip = strips.first; strip < strips.last; strip++) {
        const Index depth = std::min(step, shape.height - k);
        if (!cells) {
          Index next = shape.at(strip + 1, k);
          if (strip + 1 == strips.last) next = shape.at(strips.first, k + depth);
          own.clear();
          own.add(c + strip * shape.width, rows, c_row, shape.width);
          if (next < shape.size) own.add(b + next, 1, 0, depth * shape.width);
          own.spread(rows * depth * shape.tile_vectors * 3 / 4);
        }
        (strip + 1 < shape.count ? whole : last)(
            count, depth, a + k, b + shape.at(strip, k), c + strip * shape.width,
            add || k, cells ? *cells : own);
      }
  }
};

// to[k, n] = from[n, k], for `from` [count, length], in squares of 4.
inline void transpose(const Real* from, Index length, Real* to, Index stride,
                      Index count) {
  const Index whole_k = length / 4 * 4, whole_n = count / 4 * 4;
  for (Index top = 0; top < whole_k; top += 32)
    for (Index n = 0; n < whole_n; n += 4)
      for (Index k = top; k < std::min(whole_k, top + 32); k += 4) {
        const Real* in = from + n * length + k;
        const auto a = load<4>(in), b = load<4>(in + length);
        const auto c = load<4>(in + 2 * length), d = load<4>(in + 3 * length);
        using Four = Simd<4>::Vector;
        const Four ab = {a[0], b[0], a[1], b[1]}, ab2 = {a[2], b[2], a[3], b[3]};
        const Four cd = {c[0], d[0], c[1], d[1]}, cd2 = {c[2], d[2], c[3], d[3]};
        Real* out = to + k * stride + n;
        store<4>(out, Four{ab[0], ab[1], cd[0], cd[1]});
        store<4>(out + stride, Four{ab[2], ab[3], cd[2], cd[3]});
        store<4>(out + 2 * stride, Four{ab2[0], ab2[1], cd2[0], cd2[1]});
        store<4>(out + 3 * stride, Four{ab2[2], ab2[3], cd2[2], cd2[3]});
      }
  for (Index k = 0; k < length; k++)
    for (Index n = k < whole_k ? whole_n : 0; n < count; n++)
      to[k * stride + n] = from[n * length + k];
}

// For short rows, where a call of memcpy would take longer than the copying.
inline void copy(const Real* from, Index count, Real* to) {
  if (count < kLanes) return void(std::copy_n(from, count, to));
  for (Index at = 0; at < count; at += kLanes) {
    const Index start = std::min(at, count - kLanes);
    store(to + start, load(from + start));
  }
}
