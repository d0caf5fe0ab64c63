// Ops that differ by a permutation of the axes form a convolution over that group,
// which takes fewer multiplies in the group's Fourier basis.
#pragma once
#include <array>

#include "vectors.hpp"

// A group permutes the last `degree` axes. `irreps` has a row for each entry of each
// irreducible representation, and a column for each permutation. A row's component is
// 0 on a cell that has `zero_from` ties between its indices, or more.
struct Identity {
  static constexpr int degree = 0, size = 1;
  static constexpr int permutations[1][kMaxOrder] = {};
  static constexpr int dimensions[1] = {1}, zero_from[1] = {1};
  static constexpr double irreps[1][1] = {{1}};
};

// To the Fourier basis or back, in place, on `size` numbers of each of the planes.
template <class Group, bool Back>
void transform(Real* data, Index plane, Index size) {
  static constexpr auto matrix = [] {
    std::array<std::array<Real, Group::size>, Group::size> made{};
    int row = 0;
    for (const int d : Group::dimensions)
      for (const int end = row + d * d; row < end; row++)
        for (int g = 0; g < Group::size; g++)
          if (Back) made[g][row] = Real(Group::irreps[row][g] * d / Group::size);
          else made[row][g] = Real(Group::irreps[row][g]);
    return made;
  }();
  for (Index at = 0; Group::size > 1 && at < size; at += kLanes) {
    Simd<kLanes>::Vector old[Group::size];
#pragma GCC unroll 6
    for (int g = 0; g < Group::size; g++) old[g] = load(data + g * plane + at);
#pragma GCC unroll 6
    for (int row = 0; row < Group::size; row++) {
      auto total = matrix[row][0] * old[0];
#pragma GCC unroll 6
      for (int g = 1; g < Group::size; g++)
        if (matrix[row][g] != 0) total += matrix[row][g] * old[g];
      store(data + row * plane + at, total);
    }
  }
}

struct Fourier {
  int degree, size;
  const int *dimensions, *zero_from;
  const int (*permutations)[kMaxOrder];
  void (*into)(Real*, Index, Index), (*back)(Real*, Index, Index);

  template <class Group>
  static constexpr Fourier of() {
    return {Group::degree,         Group::size,         Group::dimensions,
            Group::zero_from,      Group::permutations, transform<Group, false>,
            transform<Group, true>};
  }

  // The axis of a cell that becomes this one in its mirror image under g.
  constexpr int source(int g, int axis, int order) const {
    const int fixed = order - degree;
    return axis < fixed ? axis : fixed + permutations[g][axis - fixed];
  }

  // The image under g of the image under h.
  int compose(int h, int g) const {
    for (int both = 0;; both++) {
      int axis = 0;
      while (axis < degree &&
             permutations[both][axis] == permutations[h][permutations[g][axis]])
        axis++;
      if (axis == degree) return both;
    }
  }

  // In each irrep, result[a, b] is the sum over m of operand[a, m] weight[b, m].
  struct Term {
    int operand, weight, result, a, b, m;  // three planes, and where they lie
  };

  template <class Body>
  void terms(int ties, const Body& body) const {
    const int* dimension = dimensions;
    for (int first = 0, d; first < size; first += d * d) {
      d = *dimension++;
      for (int b = 0; b < d; b++)
        for (int m = 0; m < d; m++)
          for (int a = 0; a < d; a++)
            if (const int row = first + a * d; ties < zero_from[row])
              body(Term{row + m, first + b * d + m, row + b, a, b, m});
    }
  }
};
