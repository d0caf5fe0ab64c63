// Arithmetic on the channels of a cell, a vector at a time. Needs `Real`.
#pragma once
#include <cstdint>

using Index = std::int64_t;
constexpr int kMaxOrder = 3;

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64, kRegisters = 32;
#elif defined(__AVX__)
constexpr int kVectorBytes = 32, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kVectorBytes = 16, kRegisters = 32;
#else
constexpr int kVectorBytes = 16, kRegisters = 16;
#endif
constexpr int kLanes = kVectorBytes / sizeof(Real);

// Compilers let a vector of Real alias Real, and so any other such vector. A load may
// alias anything. If a store did too, every index would be read again after it.
template <int Lanes>
struct Simd {
  static constexpr int bytes = Lanes * sizeof(Real);
  typedef Real Vector __attribute__((vector_size(bytes)));
  typedef Real Stored __attribute__((vector_size(bytes), aligned(sizeof(Real))));
  typedef Stored Loaded __attribute__((may_alias));
};

template <int Lanes = kLanes>
inline typename Simd<Lanes>::Vector load(const Real* from) {
  return *reinterpret_cast<const typename Simd<Lanes>::Loaded*>(from);
}

template <int Lanes = kLanes>
inline void store(Real* to, typename Simd<Lanes>::Vector value) {
  *reinterpret_cast<typename Simd<Lanes>::Stored*>(to) = value;
}

// In place of <algorithm>, which would take a tenth of a layer's time to compile.
constexpr Index smaller(Index a, Index b) { return a < b ? a : b; }
constexpr Index larger(Index a, Index b) { return a < b ? b : a; }

constexpr Index round_up(Index value, Index step) {
  return (value + step - 1) / step * step;
}

// The length of the fewest equal parts of `whole` that are at most `most` long.
constexpr Index even_step(Index whole, Index most) {
  const Index parts = (whole + most - 1) / most;
  return (whole + parts - 1) / parts;
}

// Covers any number of channels with whole vectors: the last overlaps the one before.
template <int Channels>
struct Cover {
  static constexpr int widest(int at_most) {
    return at_most <= Channels ? at_most : widest(at_most / 2);
  }
  static constexpr int lanes = widest(kLanes);
  static constexpr int count = (Channels + lanes - 1) / lanes;
  static constexpr int start(int v) { return smaller(v * lanes, Channels - lanes); }
};

// Sums and products of cells are lazy, so that an assignment is one loop.
template <class Left, class Right, bool Multiply>
struct Combined {
  static constexpr int channels = larger(Left::channels, Right::channels);
  Left left;
  Right right;

  template <int Lanes>
  auto get(int c) const {
    const auto a = left.template get<Lanes>(c);
    const auto b = right.template get<Lanes>(c);
    if constexpr (Multiply) return a * b;
    else return a + b;
  }
};

template <class Left, class Right, int = Left::channels + Right::channels>
inline Combined<Left, Right, false> operator+(Left left, Right right) {
  return {left, right};
}

template <class Left, class Right, int = Left::channels + Right::channels>
inline Combined<Left, Right, true> operator*(Left left, Right right) {
  return {left, right};
}

// The same number in every channel.
struct Constant {
  static constexpr int channels = 0;
  Real value;

  template <int Lanes>
  auto get(int) const {
    return value - typename Simd<Lanes>::Vector{};
  }
};

// The channels of one cell. With Channels = 0, an assignment's other side counts them.
template <int Channels>
struct Cell {
  static constexpr int channels = Channels;
  Real* data;

  Cell(Real* first) : data(first) {}
  Cell(const Cell&) = default;

  template <int Lanes>
  auto get(int c) const {
    return load<Lanes>(data + c);
  }

  // Assigning writes the channels, and never moves the pointer.
  void operator=(const Cell& other) const { operator= <Cell>(other); }

  template <class Value>
  void operator=(Value value) const {
    using Vectors = Cover<larger(Channels, Value::channels)>;
#pragma GCC unroll 4
    for (int v = 0; v < Vectors::count; v++) {
      const int c = Vectors::start(v);
      store<Vectors::lanes>(data + c, value.template get<Vectors::lanes>(c));
    }
  }
};
