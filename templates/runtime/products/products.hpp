// Any contraction, of dense, packed or sparse tensors. kernels.py is the other side.
#pragma once
#include <atomic>
#include <new>
#include <vector>

#include "../native/pages.hpp"
#include "../products/matrices.hpp"

constexpr Index kTasksForEachThread = 8;

inline void contract_tuples(const Contraction& c, Call& call) {
  const Index rows = c.operands[0].rows;
  const Index threads = call.tasks((rows + c.starts[rows]) * c.vectors());
  const auto sum = c.is_pair() ? sum_tuples<true> : sum_tuples<false>;
  call.split({0, rows}, threads > 1 ? threads * kTasksForEachThread : 1,
             [&](Range part) { sum(c, part); });
}

inline void contract_samples(const Contraction& c, Call& call) {
  struct Task {
    Index sample, work, part, parts;
    Offsets origin;
  };
  std::vector<Task> samples, tasks;
  Offsets origin = {};
  Index work = 0;
  for (Index sample = 0; sample < c.samples; sample++) {
    Task task{sample, 1, 0, 1, origin};
    Index seen = 0;  // a bit for each letter
    for (int x = 0; x <= c.factors; x++) {
      Index values = c.operands[x].channels;
      for (const char* l = c.operands[x].letters; *l; seen |= 1 << *l++) {
        const Index size = c.size(*l - 1, sample);
        values *= size;
        if (!(seen >> *l & 1)) task.work *= x ? size + 1 : size;  // an empty sum is 0
      }
      origin[x] += values;
    }
    if (task.work) samples.push_back(task);
    work += task.work;
  }
  for (int x = 0; x <= c.factors; x++)
    if (origin[x] != c.operands[x].rows * c.operands[x].channels) misfit();
  const Index threads = call.tasks(work * c.vectors());
  for (Task task : samples) {  // a large sample is shared among threads
    if (threads > 1) task.parts += task.work * threads * kTasksForEachThread / work;
    for (; task.part < task.parts; task.part++) tasks.push_back(task);
  }
  Scratch* scratch = call.memory.take<Scratch>(threads);
  std::atomic<std::size_t> next{0};
  call.parallel(threads, [&](Index thread) {
    for (std::size_t t; (t = next++) < tasks.size();) {
      const auto& [sample, _, part, parts, at] = tasks[t];
      const Sample s(c, sample);
      if (s.rows.depth) multiply_matrices(c, s, at, part, parts, scratch[thread]);
      else sum_cells(c, s, at, Range{0, s.outer.count}.part(part, parts));
    }
  });
}

// Returns 0, or -1 without memory, or -2 if the tensors do not have these sizes.
extern "C" __attribute__((visibility("default"))) int contract(
    const Contraction* c) try {
  static thread_local Memory memory;
  const Memory::Scope scope{memory};
  memory.advise = ask_for_huge_pages;
  Call call{memory, c->samples, nullptr, nullptr, c->fork, c->threads};
  const Operand& result = c->operands[0];
  ask_for_huge_pages(result.data, result.rows * result.channels * Index(sizeof(Real)));
  if (c->starts) contract_tuples(*c, call);
  else contract_samples(*c, call);
  return 0;
} catch (const std::bad_alloc&) {
  return -1;
} catch (const Misfit&) {
  return -2;
}
