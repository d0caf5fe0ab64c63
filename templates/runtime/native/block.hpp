// The mix: all the ops between tensors over the same index sets, as one multiply.
//
// A chunk of cells and their mirror images is gathered, taken to the Fourier basis,
// multiplied, taken back and put away, all within the cache.
#pragma once
#include <algorithm>
#include <array>

#include "fourier.hpp"
#include "loops.hpp"
#include "multiply.hpp"

// The channels of several tensors, side by side.
struct Columns {
  int count;
  const int* starts;
  Index stride;
  Index channels(int part) const { return starts[part + 1] - starts[part]; }
};

template <int... Channels>
struct Side {
  static constexpr int count = sizeof...(Channels), width = (Channels + ...);
  static constexpr std::array<int, count + 1> starts = [] {
    std::array<int, count + 1> made{0, Channels...};
    for (int part = 0; part < count; part++) made[part + 1] += made[part];
    return made;
  }();
  // Rows a large power of two apart would crowd into a few sets of the cache.
  static constexpr Index padded = round_up(width, kLanes);
  static constexpr Index stride = padded + (padded % 128 ? 0 : kLanes);
  static constexpr Columns columns{count, starts.data(), stride};
};

// One cell of each of those tensors.
struct Parts {
  Real* data;
  const int* starts;
  Cell<0> operator[](int part) const { return {data + starts[part]}; }
};

// Fills in or empties a range of rows, given the first row and the size of a plane.
using Visitor = Function<const Cells&, Range, Real*, Index>;

// The Visitor that runs body(s, i, ..., parts) on each mirror image of each cell.
template <int Order, class Group, class Side, bool Fills, class Body>
auto images(const Body& body) {
  return [&body](const Cells& cells, Range own, Real* first,
                 Index plane) __attribute__((flatten)) {
    cells.runs(own, [&](Index row, Index s, const At& at, Index length) {
#pragma GCC unroll 2
      for (int g = 0; g < Group::size; g++) {
        At image{}, step{};
#pragma GCC unroll 3
        for (int axis = 0; axis < Order; axis++) {
          const int from = Fourier::of<Group>().source(g, axis, Order);
          image[axis] = at[from];
          step[axis] = from == Order - 1;
        }
        Real* cell = first + (row - own.first) * Side::stride + g * plane;
        for (Index left = length; left--; cell += Side::stride) {
          if (Fills && Side::width < Side::stride)
            store(cell + Side::stride - kLanes, Simd<kLanes>::Vector{});
          visit<Order>(body, s, image, Parts{cell, Side::starts.data()});
#pragma GCC unroll 3
          for (int axis = 0; axis < Order; axis++) image[axis] += step[axis];
        }
      }
    });
  };
}

// What a block is, whatever its sizes.
struct Mixer {
  Call& call;
  Axes axes;
  Fourier group;
  Columns operands, results;
  const Matrix* weights;
  bool has_every_op =
      std::all_of(weights, weights + results.count * group.size * operands.count,
                  [](const Matrix& op) { return op.value; });

  // The part of one op's matrix that lies in one strip: `count` columns from `first`,
  // of a [height, width] matrix, at `place` among the strips.
  struct Piece {
    Matrix matrix;
    Index height, width, first, count, place;
  };

  __attribute__((noinline)) void pieces(const Strips& shape, Index strip,
                                        bool transposed,
                                        Function<const Piece&> body) const {
    const Columns &down = transposed ? results : operands,
                  &across = transposed ? operands : results;
    const Index left = strip * shape.width;
    for (int a = 0; a < across.count; a++) {
      const Index from = std::max<Index>(across.starts[a], left);
      const Index end = std::min<Index>(across.starts[a + 1], left + shape.width);
      for (int g = 0; from < end && g < group.size; g++)
        for (int d = 0; d < down.count; d++) {
          const int result = transposed ? d : a, operand = transposed ? a : d;
          const Index place = g * shape.size + strip * shape.strip_size +
                              Index(down.starts[d]) * shape.width + from - left;
          body({weights[(result * group.size + g) * operands.count + operand],
                down.channels(d), across.channels(a), from - across.starts[a],
                end - from, place});
        }
    }
  }

  // The weights, or their transposes, in strips and in the Fourier basis.
  __attribute__((noinline)) const Real* pack(const Strips& shape,
                                             bool transposed) const {
    Memory& memory = call.packed ? *call.packed : call.memory;
    Real* packed = memory.take<Real>(group.size * shape.size);
    if (call.packed_already) return packed;
    const auto place = [&](const Piece& piece) {
      const Real* from = piece.matrix.value;
      Real* to = packed + piece.place;
      if (from && transposed)
        return transpose(from + piece.first * piece.height, piece.height, to,
                         shape.width, piece.count);
      for (Index k = 0; k < piece.height; k++, to += shape.width)
        if (from) copy(from + k * piece.width + piece.first, piece.count, to);
        else std::fill_n(to, piece.count, Real(0));
    };
    const Columns& across = transposed ? operands : results;
    const Index tasks = call.tasks(group.size * shape.size / 4);
    call.split({0, shape.count}, tasks, [&](Range own) {
      for (Index strip = own.first; strip < own.last; strip++) {
        Real* start = packed + strip * shape.strip_size;
        if ((strip + 1) * shape.width > across.starts[across.count])
          for (int g = 0; g < group.size; g++)
            std::fill_n(start + g * shape.size, shape.strip_size, Real(0));
        pieces(shape, strip, transposed, place);
        group.into(start, shape.size, shape.strip_size);
      }
    });
    return packed;
  }
};

// Rows whose cells have the same number of ties between their indices.
struct Chunk : Range {
  int ties;
};

// How a block's cells are cut into chunks. As a rule each thread is a crew, with chunks
// and weight gradients of its own. With large weights and few cells, or huge weights,
// the threads form one crew, which shares each chunk and divides the weights.
struct Plan {
  const Mixer& mixer;
  Cells cells;
  Index weight_bytes, crews, crew_size, chunk_rows, scratch_size;
  bool large;
  const Storage* tensors[6];  // those of the caller's that have this block's shape
  int tensors_count = 0;
  Real* scratch;

  __attribute__((noinline)) Plan(const Mixer& of, const Strips& shape)
      : mixer(of), cells(of.call, of.axes, of.group.degree) {
    const Index planes = of.group.size, number = sizeof(Real);
    weight_bytes = planes * shape.size * number;
    const Index row_size = planes * (of.operands.stride + of.results.stride);
    const Index tasks = of.call.tasks(cells.rows * weight_bytes / kVectorBytes / 4);
    large = weight_bytes > 600000;
    const bool few = tasks > 1 && cells.rows < 256 * tasks;
    const bool shared = large && (few || tasks * weight_bytes > 16 << 20);
    crews = shared ? 1 : std::clamp<Index>(cells.rows, 1, tasks);
    crew_size = shared ? tasks : 1;
    // A chunk fits the first cache if the weights do, and otherwise the second.
    const bool small = weight_bytes <= 16384;
    const Index fits = (small ? 60000 : 260000) / (row_size * number * kRowStep);
    Index most = std::clamp<Index>(fits, 1, small ? 32 : 4) * kRowStep;
    if (large) most = shared ? 384 : 144;
    chunk_rows = std::min(most, round_up(cells.rows / crews + 1, kRowStep));
    scratch_size = chunk_rows * row_size + 2 * planes * kLanes;
    scratch = of.call.memory.take<Real>(crews * scratch_size);
    for (const Storage* own = of.call.given; own; own = own->earlier)
      if (of.axes.order > 1 && own->data && own->axes == of.axes && tensors_count < 6)
        tensors[tensors_count++] = own;
  }

  Range rows(Index crew, int ties) const {
    return cells.with_ties(ties).part(crew, crews);
  }

  // body(crew, chunk, ahead) for every chunk, which it multiplies `passes` times. With
  // small weights, it is to fetch the next chunk's cells meanwhile.
  __attribute__((noinline)) void sweep(Index passes,
                                       Function<Index, Chunk, Prefetcher*> body) const {
    mixer.call.parallel(crews, [&](Index crew) {
      Prefetcher ahead;
      for (int ties = 0; ties < 3; ties++) {
        const Range own = rows(crew, ties);
        if (own.count() == 0) continue;
        const Index step = round_up(even_step(own.count(), chunk_rows), kRowStep);
        for (Index row = own.first; row < own.last; row += step) {
          const Index end = std::min(own.last, row + step);
          ahead.clear();
          if (!large) list({end, std::min(own.last, end + step)}, ahead);
          ahead.spread(passes * step * weight_bytes / kVectorBytes);
          body(crew, {{row, end}, ties}, large ? nullptr : &ahead);
        }
      }
    });
  }

  // Lists these rows of `tensors`. With holes in a mask, it may be a little off.
  void list(Range next, Prefetcher& ahead) const {
    const Axes& axes = mixer.axes;
    if (tensors_count)
      cells.runs(next, [&](Index, Index s, const At& at, Index length) {
        for (int g = 0; g < mixer.group.size; g++) {
          Index cell = 0, stride = 0;
          for (int axis = 0; axis < axes.order; axis++) {
            const Set& set = *axes.sets[axis];
            const int from = mixer.group.source(g, axis, axes.order);
            cell = cell * set.extent[s] + set.place(s, at[from]);
            stride = stride * set.extent[s] + (from == axes.order - 1);
          }
          for (int t = 0; t < tensors_count; t++) {
            const Index width = tensors[t]->channels;
            ahead.add(tensors[t]->data + (tensors[t]->start[s] + cell) * width, length,
                      stride * width, width);
          }
        }
      });
  }

  void share(Range all, Function<Range> body) const {
    crew_size > 1 ? mixer.call.split(all, crew_size, body) : body(all);
  }
};

// A chunk's cells as the rows of a matrix, with a plane for each permutation.
struct Panel {
  const Plan& plan;
  Chunk chunk;
  Index stride;
  Real* data;
  Index plane_size = plan.chunk_rows * stride + kLanes;

  Real* plane(int g) const { return data + g * plane_size; }
  Real* end() const { return plane(plan.mixer.group.size); }
  Real* row(Index r) const { return data + (r - chunk.first) * stride; }

  __attribute__((noinline)) void gather(Range own, Visitor read) const {
    read(plan.cells, own, row(own.first), plane_size);
    plan.mixer.group.into(row(own.first), plane_size, own.count() * stride);
    const Index spare = round_up(chunk.count(), kRowStep) - chunk.count();
    if (spare && own.count() && own.last == chunk.last)  // the rest of the last tile
      for (int g = 0; g < plan.mixer.group.size; g++)
        std::fill_n(row(own.last) + g * plane_size, spare * stride, Real(0));
  }

  __attribute__((noinline)) void scatter(Range own, Visitor write) const {
    for (int g = 0; g < plan.mixer.group.size; g++)
      if (chunk.ties >= plan.mixer.group.zero_from[g])  // which no multiply has written
        std::fill_n(row(own.first) + g * plane_size, own.count() * stride, Real(0));
    plan.mixer.group.back(row(own.first), plane_size, own.count() * stride);
    write(plan.cells, own, row(own.first), plane_size);
  }
};

// An op that is left out has a matrix of zeros, through which a NaN or an infinity
// spreads to the whole of a row. If one has, this multiplies the chunk again, op by op.
__attribute__((noinline)) inline bool mix_without_zeros(const Panel& from, Visitor read,
                                                        const Panel& to, Visitor write,
                                                        bool transposed) {
  const Mixer& mixer = from.plan.mixer;
  const Chunk chunk = from.chunk;
  bool finite = true;
  for (Index row = chunk.first; !mixer.has_every_op && row < chunk.last; row++)
    finite &= __builtin_isfinite(*to.row(row)) != 0;
  if (finite) return false;
  read(from.plan.cells, chunk, from.data, from.plane_size);
  std::fill(to.data, to.end(), Real(0));
  const Index size = mixer.group.size, operands = mixer.operands.count;
  for (Index op = 0; op < mixer.results.count * size * operands; op++) {
    const int result = op / operands / size, g = op / operands % size;
    const int operand = op % operands;
    const Index height = mixer.operands.channels(operand);
    const Index width = mixer.results.channels(result);
    const Panel &in = transposed ? to : from, &out = transposed ? from : to;
    for (int h = 0; mixer.weights[op].value && h < size; h++)
      for (Index row = chunk.first; row < chunk.last; row++) {
        Real* x = in.row(row) + mixer.group.compose(h, g) * in.plane_size;
        Real* y = out.row(row) + h * out.plane_size;
        x += mixer.operands.starts[operand], y += mixer.results.starts[result];
        const Real* weight = mixer.weights[op].value;
        for (Index c = 0; c < height; c++)
          for (Index d = 0; d < width; d++, weight++)
            transposed ? x[c] += y[d] * *weight : y[d] += x[c] * *weight;
      }
  }
  write(to.plan.cells, chunk, to.data, to.plane_size);
  return true;
}

__attribute__((noinline)) inline void mix(const Mixer& mixer, const Multiply& multiply,
                                          Visitor read, Visitor write) {
  const Memory::Scope scope{mixer.call.memory};
  const Strips& shape = multiply.shape;
  const Real* packed = mixer.pack(shape, false);
  const Plan plan(mixer, shape);
  plan.sweep(1, [&](Index crew, Chunk chunk, Prefetcher* ahead) {
    Real* scratch = plan.scratch + crew * plan.scratch_size;
    const Panel in{plan, chunk, mixer.operands.stride, scratch};
    const Panel out{plan, chunk, mixer.results.stride, in.end()};
    plan.share(chunk, [&](Range own) { in.gather(own, read); });
    plan.share({0, shape.count}, [&](Range strips) {
      mixer.group.terms(chunk.ties, [&](Fourier::Term term) {
        multiply(strips, chunk.count(), in.plane(term.operand),
                 packed + term.weight * shape.size, out.plane(term.result), term.m > 0,
                 ahead);
      });
    });
    if (mix_without_zeros(in, read, out, write, false)) return;
    plan.share(chunk, [&](Range own) { out.scatter(own, write); });
  });
}

template <int Order, class Group, class Operands, class Results>
struct Block {
  Call& call;
  Axes axes;
  Matrix weights[Results::count][Group::size][Operands::count];

  Mixer mixer() const {
    return {call,
            axes,
            Fourier::of<Group>(),
            Operands::columns,
            Results::columns,
            &weights[0][0][0]};
  }

  // read(s, i, ..., operand) fills in a cell's operands, and write(s, i, ..., mixed)
  // puts its results away.
  template <class Read, class Write>
  void forward(const Read& read, const Write& write) const {
    static constexpr Multiply multiply =
        Multiply::of<Operands::width, Results::width, Operands::stride,
                     Results::stride>();
    mix(mixer(), multiply, images<Order, Group, Operands, true>(read),
        images<Order, Group, Results, false>(write));
  }
};
