// Matrix products: the channels in the vector lanes, and a tile of cells in registers.
#pragma once
#include <array>
#include <utility>

#include "../products/sample.hpp"

constexpr int kTileRows = kRegisters == 32 ? 5 : 4;
constexpr int kTileColumns = kRegisters == 32 ? 5 : 3;
constexpr int kTileCells = kTileRows * kTileColumns;
constexpr Index kBlock = 256;  // the most rows, columns and terms at a time
constexpr Index kCachedBytes = 640 << 10;  // what stays in the L2 cache
constexpr Index kPanelVectors = kCachedBytes / kVectorBytes;

struct Scratch {
  Vector left[kPanelVectors], right[kPanelVectors];
  Vector sums[(kBlock + kTileRows) * (kBlock + kTileColumns)];
};

// A tile of the result. Long sums come in parts, which meet in `earlier`.
struct Tile {
  const Vector *left, *right;
  Vector* earlier;
  const Index *rows, *columns;
  Real* out;
  Index terms;
  bool is_first, is_last;
};

template <int Rows, int Columns>
void multiply_tile(const Tile& given) {
  auto [left, right, earlier, rows, columns, out, terms, is_first, is_last] = given;
  Vector sums[Rows * Columns] = {};
  for (; terms--; left += kTileRows, right += kTileColumns)
#pragma GCC unroll 32
    for (int i = 0; i < Rows * Columns; i++)
      sums[i] += left[i / Columns] * right[i % Columns];
#pragma GCC unroll 32
  for (int i = 0; i < Rows * Columns; i++) {
    if (!is_first) sums[i] += earlier[i];
    if (is_last) store<kWidth>(out + rows[i / Columns] + columns[i % Columns], sums[i]);
    else earlier[i] = sums[i];
  }
}

template <std::size_t... I>
constexpr auto every_tile(std::index_sequence<I...>) {
  return std::array{&multiply_tile<I / kTileColumns + 1, I % kTileColumns + 1>...};
}
constexpr auto kTiles = every_tile(std::make_index_sequence<kTileCells>{});

// Where each step of a loop reads a factor, and where it writes the factor's panel.
struct Steps {
  Index count, from[kBlock], to[kBlock];
};

// A block's rows or its columns, cut evenly into tiles.
struct Side {
  int factor;
  Index tile, tiles, edges[kBlock + 1], in_result[kBlock];
  Steps cells;

  Side(const Loops& loops, Range range, int factor, Index tile, Index terms)
      : factor(factor), tile(tile), tiles((range.count() + tile - 1) / tile) {
    cells.count = range.count(), edges[0] = 0;
    for (Index t = 0; t < tiles; t++) {
      edges[t + 1] = cells.count * (t + 1) / tiles;
      for (Index i = edges[t]; i < edges[t + 1]; i++) {
        const Offsets at = loops.at(range.first + i);
        in_result[i] = at[0], cells.from[i] = at[factor];
        cells.to[i] = t * terms * tile + i - edges[t];
      }
    }
  }

  // Copies one vector of each cell to `panel`, in the order in which tiles read them.
  void pack(const Operand& x, Index origin, Index channel, const Loops& summed,
            Range range, Vector* panel) const {
    Steps terms;
    terms.count = range.count();
    for (Index t = 0; t < terms.count; t++)
      terms.from[t] = summed.at(range.first + t)[factor], terms.to[t] = t * tile;
    const bool terms_inside = summed.strides[0][factor] == x.channels;  // as x lies
    const Steps& outer = terms_inside ? cells : terms;
    const Steps& inner = terms_inside ? terms : cells;
    for (Index i = 0, count = inner.count; i < outer.count; i++) {
      const Real* from = x.data + origin + outer.from[i];
      Vector* to = panel + outer.to[i];
      // The shorter these loops are, the more of their loads wait for memory at once.
      if (x.channels == 1)
        for (Index j = 0; j < count; j++)
          to[inner.to[j]] = from[inner.from[j]] - Vector{};
      else
#pragma GCC unroll 4
        for (Index j = 0; j < count; j++)
          to[inner.to[j]] = load<kWidth>(from + channel + inner.from[j]);
    }
  }
};

// One vector of channels of one block of the result, `step` terms at a time.
inline void multiply_block(const Contraction& c, const Loops& summed, Index step,
                           const Offsets& origin, const Side& rows, const Side& columns,
                           Index channel, Scratch& scratch) {
  for (Index first = 0; first < summed.count; first += step) {
    const Range terms{first, std::min(first + step, summed.count)};
    rows.pack(c.operands[1], origin[1], channel, summed, terms, scratch.left);
    columns.pack(c.operands[2], origin[2], channel, summed, terms, scratch.right);
    for (Index i = 0; i < rows.tiles; i++)
      for (Index j = 0; j < columns.tiles; j++) {
        const Index height = rows.edges[i + 1] - rows.edges[i];
        const Index width = columns.edges[j + 1] - columns.edges[j];
        kTiles[(height - 1) * kTileColumns + width - 1](
            {scratch.left + i * step * kTileRows,
             scratch.right + j * step * kTileColumns,
             scratch.sums + (i * columns.tiles + j) * kTileCells,
             rows.in_result + rows.edges[i], columns.in_result + columns.edges[j],
             c.operands[0].data + origin[0] + channel, terms.count(), first == 0,
             terms.last == summed.count});
      }
  }
}

// One of `parts` parts of a sample's work, which is each vector of each block.
inline void multiply_matrices(const Contraction& c, const Sample& s, Offsets origin,
                              Index part, Index parts, Scratch& scratch) {
  const Range rows{0, s.rows.count}, columns{0, s.columns.count};
  const Index down = (rows.last + kBlock - 1) / kBlock;
  const Index across = (columns.last + kBlock - 1) / kBlock;
  const Index widest = std::min(std::max(rows.last, columns.last), kBlock) + kTileRows;
  const Index longest = std::min(kBlock, kPanelVectors / widest);
  const Index step = even_step(s.summed.count, longest);
  const Index vectors = c.vectors(), blocks = s.outer.count * down * across;
  for (int f : {1, 2}) {  // into the cache: whole rows come faster than parts of them
    const Index values = s.cells[f] * c.operands[f].channels;
    const volatile Real* data = c.operands[f].data + origin[f];
    if (parts == 1 && vectors > 1 && values <= kPanelVectors * kLanes)
      for (Index i = 0; i < values; i += 64 / sizeof(Real)) (void)+data[i];
  }
  for (auto [item, last] = Range{0, blocks * vectors}.part(part, parts); item < last;) {
    const Index block = item / vectors;
    const Offsets at = s.outer.at(block / across / down, origin);
    const Side left(s.rows, rows.part(block / across % down, down), 1, kTileRows, step);
    const Side right(s.columns, columns.part(block % across, across), 2, kTileColumns,
                     step);
    for (; item < std::min(last, (block + 1) * vectors); item++)
      multiply_block(c, s.summed, step, at, left, right,
                     c.first_channel(item - block * vectors), scratch);
  }
}
