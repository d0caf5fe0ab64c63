// The gradients of a block and of a bias.
#pragma once
#include <algorithm>

#include "block.hpp"

// c (+)= transposed(a) b, for a [rows, K], b [rows, N] and c [K, N] in strips.
struct Gram {
  Strips shape;
  Index a_row, b_row;
  int tile_rows;
  Tiles whole[2], last[2];  // for full tiles, and for the rest of K

  template <int K, int N, Index ARow, Index BRow>
  static constexpr Gram of() {
    constexpr Strips c(K, N);
    constexpr int rows = std::min(K, c.tile_rows > 8 && K % 8 == 0 ? 8 : c.tile_rows);
    constexpr int rest = K % rows ? K % rows : rows;
    return {c,
            ARow,
            BRow,
            rows,
            {tiles<rows, c.tile_vectors, 1, ARow, BRow, c.width>,
             tiles<rest, c.tile_vectors, 1, ARow, BRow, c.width>},
            {tiles<rows, c.last_vectors, 1, ARow, BRow, c.width>,
             tiles<rest, c.last_vectors, 1, ARow, BRow, c.width>}};
  }

  // A band of a's columns stays in the second cache, and a piece of b in the first.
  void operator()(Range strips, Index rows, const Real* a, const Real* b, Real* c,
                  bool add, Prefetcher* cells) const {
    const Index band = round_up(even_step(shape.height, 264), tile_rows);
    const Index step = even_step(rows, 96);
    Prefetcher own;
    for (Index k = 0; k < shape.height; k += band)
      for (Index strip = strips.first; strip < strips.last; strip++)
        for (Index row = 0; row < rows; row += step) {
          const Index height = std::min(band, shape.height - k);
          const Index count = height / tile_rows, done = count * tile_rows;
          const Index depth = std::min(step, rows - row);
          const Real* left = a + row * a_row + k;
          const Real* right = b + row * b_row + strip * shape.width;
          Real* out = c + shape.at(strip, k);
          if (!cells) {
            own.clear();
            if (row == 0) own.add(out, 1, 0, height * shape.width);
            const Real* next = b + (strip + 1) * shape.width;
            if (row + step < rows) next = right + step * b_row;
            own.add(next, step, b_row, shape.width);
            own.spread(height * depth * shape.tile_vectors * 3 / 4);
          }
          const Tiles* run = strip + 1 < shape.count ? whole : last;
          Prefetcher& ahead = cells ? *cells : own;
          run[0](count, depth, left, right, out, add || row, ahead);
          if (done < height)
            run[1](1, depth, left + done, right, out + done * shape.width, add || row,
                   ahead);
        }
  }
};

// A cell with ties is among its own mirror images, and must count only once.
inline void count_once(const Panel& panel, Range own) {
  const Real share = Real(1) / (panel.chunk.ties == 1 ? 2 : 6);
  for (int g = 0; panel.chunk.ties && g < panel.plan.mixer.group.size; g++) {
    Real* first = panel.row(own.first) + g * panel.plane_size;
    for (Index at = 0; at < own.count() * panel.stride; at += kLanes)
      store(first + at, load(first + at) * share);
  }
}

// Adds up the crews' weight gradients in a fixed order, and undoes Mixer::pack.
inline void unpack(const Mixer& mixer, const Strips& shape, Real* sums, Index crews) {
  const Index planes = mixer.group.size;
  const Index tasks = mixer.call.tasks(crews * planes * shape.size / 8);
  mixer.call.split({0, shape.count}, tasks, [&](Range own) {
    for (Index strip = own.first; strip < own.last; strip++) {
      Real* start = sums + strip * shape.strip_size;
      for (Index plane = planes; plane < crews * planes; plane++) {
        Real* to = start + plane % planes * shape.size;
        for (Index at = 0; at < shape.strip_size; at += kLanes)
          store(to + at, load(to + at) + load(start + plane * shape.size + at));
      }
      mixer.group.back(start, shape.size, shape.strip_size);
      mixer.pieces(shape, strip, false, [&](const Mixer::Piece& piece) {
        for (Index k = 0; piece.matrix.gradient && k < piece.height; k++)
          copy(sums + piece.place + k * shape.width, piece.count,
               piece.matrix.gradient + k * piece.width + piece.first);
      });
    }
  });
}

__attribute__((noinline)) inline void mix_back(const Mixer& mixer, const Gram& gram,
                                               const Multiply& multiply, Visitor read,
                                               Visitor reread, Visitor write) {
  const Call& call = mixer.call;
  const Memory::Scope scope{call.memory};
  const Real* packed =
      call.input_gradients ? mixer.pack(multiply.shape, true) : nullptr;
  const Plan plan(mixer, gram.shape);
  const Index sums_size =
      call.weight_gradients ? mixer.group.size * gram.shape.size : 0;
  Real* sums = call.memory.take<Real>(plan.crews * sums_size);
  if (plan.cells.with_ties(0).count() < plan.crews ||
      gram.shape.last_vectors < gram.shape.tile_vectors)
    std::fill_n(sums, plan.crews * sums_size, Real(0));  // no tile will write it all

  plan.sweep(2, [&](Index crew, Chunk chunk, Prefetcher* ahead) {
    Real* scratch = plan.scratch + crew * plan.scratch_size;
    const Panel out{plan, chunk, mixer.results.stride, scratch};
    const Panel in{plan, chunk, mixer.operands.stride, out.end()};
    plan.share(chunk, [&](Range own) {
      out.gather(own, read);
      if (!call.weight_gradients) return;
      in.gather(own, reread);
      count_once(in, own);
    });
    const bool later = chunk.ties || chunk.first > plan.rows(crew, 0).first;
    if (call.weight_gradients)
      plan.share({0, gram.shape.count}, [&](Range strips) {
        mixer.group.terms(chunk.ties, [&](Fourier::Term term) {
          gram(strips, chunk.count(), in.plane(term.operand), out.plane(term.result),
               sums + crew * sums_size + term.weight * gram.shape.size,
               later || term.a > 0, ahead);
        });
      });
    if (!call.input_gradients) return;
    // `in` now takes the operands' gradients.
    plan.share({0, multiply.shape.count}, [&](Range strips) {
      mixer.group.terms(chunk.ties, [&](Fourier::Term term) {
        multiply(strips, chunk.count(), out.plane(term.result),
                 packed + term.weight * multiply.shape.size, in.plane(term.operand),
                 term.b > 0, ahead);
      });
    });
    if (mix_without_zeros(out, read, in, write, true)) return;
    plan.share(chunk, [&](Range own) { in.scatter(own, write); });
  });
  if (call.weight_gradients) unpack(mixer, gram.shape, sums, plan.crews);
}

// The adjoint of Block::forward, with the weight gradients in the same sweep. `read`
// gives the gradients of the results, `reread` the operands again, and `write` puts
// their gradients away.
template <int Order, class Group, class In, class Out, class Read, class Reread,
          class Write>
void adjoint(const Block<Order, Group, In, Out>& block, const Read& read,
             const Reread& reread, const Write& write) {
  static constexpr Gram gram =
      Gram::of<In::width, Out::width, In::stride, Out::stride>();
  static constexpr Multiply multiply =
      Multiply::of<Out::width, In::width, Out::stride, In::stride>();
  mix_back(block.mixer(), gram, multiply, images<Order, Group, Out, true>(read),
           images<Order, Group, In, true>(reread),
           images<Order, Group, In, false>(write));
}

// total = the sum of term(s) over the samples.
template <int Channels, class Term>
void sum_samples(const Call& call, Cell<Channels> total, const Term& term) {
  constexpr int most = std::min(Channels, 1024);  // at a time, as the stack is small
  for (Index first = 0; first < Channels; first += most) {
    const Index count = std::min<Index>(most, Channels - first);
    double sums[most] = {};
    for (Index s = 0; s < call.samples; s++) {
      const Real* cell = term(s).data + first;
      for (Index c = 0; c < count; c++) sums[c] += cell[c];
    }
    for (Index c = 0; c < count; c++) total.data[first + c] = Real(sums[c]);
  }
}
