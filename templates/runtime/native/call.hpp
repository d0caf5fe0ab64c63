// What one call of a layer works with: its memory, its threads and its arguments.
#pragma once
#include <atomic>
#include <new>
#include <vector>

#include "vectors.hpp"

// Code that is the same for every layer can be compiled once, with PERMEQ_COMMON empty.
// Each layer is then compiled with PERMEQ_LAYER_ONLY, and linked with that.
#ifndef PERMEQ_COMMON
#define PERMEQ_COMMON inline
#endif

// A contiguous tensor. One that the call does not use has no size to check.
struct Argument {
  Real* data = nullptr;
  Index bytes = -1;
};

// Ends a call whose arguments do not have the sizes that the kernels expect.
struct Misfit {};
[[noreturn]] inline void misfit() {
#ifdef __cpp_exceptions
  throw Misfit{};
#else
  __builtin_abort();
#endif
}

// An index set as the caller has it: dense, dense with a mask, or packed.
struct SetArgument {
  Index extent;               // the length of a dense axis
  const unsigned char* mask;  // [samples, extent], or null
  const Index* sizes;         // [samples] if packed, or null
  double divisor;             // of a sum; 0 for each sample's own size
};

// The part [first, last) of `count` things that falls to one of several tasks.
struct Range {
  Index first, last;
  Index count() const { return last - first; }
  Range part(Index task, Index tasks) const {
    return {first + count() * task / tasks, first + count() * (task + 1) / tasks};
  }
};

// A lambda behind a pointer, so that the code around it is compiled only once.
template <class... Arguments>
class Function {
 public:
  template <class Body>
  Function(const Body& body)
      : body_(&body), run_([](const void* erased, Arguments... arguments) {
          (*static_cast<const Body*>(erased))(arguments...);
        }) {}
  void operator()(Arguments... arguments) const { run_(body_, arguments...); }

 private:
  const void* body_;
  void (*run_)(const void*, Arguments...);
};

class Memory;
struct Storage;

struct Call {
  // GOMP_parallel, from the OpenMP runtime that the process already has.
  using Fork = void (*)(void (*)(void*), void*, unsigned, unsigned);

  Memory& memory;
  Index samples;
  const SetArgument* sets;  // these two are read in order, as the kernels declare them
  const Argument* arguments;
  Fork fork = nullptr;
  Index threads = 1;
  bool keeps = false;  // whether the sums go to `kept`, for the backward pass to read
  Real* kept = nullptr;
  Index kept_size = 0;
  bool input_gradients = false, weight_gradients = false;
  Memory* packed = nullptr;  // if the weights never change, they are packed once, here
  bool packed_already = false;
  const Storage* given = nullptr;  // the last of the caller's tensors

  // The next argument, which is to hold `count` numbers.
  Real* next(Index count) {
    const Argument given = *arguments++;
    if (given.bytes >= 0 && given.bytes != count * Index(sizeof(Real))) misfit();
    return given.data;
  }

  // How many tasks are worth starting for this many operations on vectors.
  Index tasks(Index work) const { return smaller(larger(work / 8192, 1), threads); }

  // A result depends on how work is cut into tasks, never on which thread runs one.
  void parallel(Index tasks, Function<Index> task) const;

  void split(Range all, Index tasks, Function<Range> body) const {
    parallel(tasks, [&](Index task) { body(all.part(task, tasks)); });
  }
};

#ifndef PERMEQ_LAYER_ONLY
// A stack of buffers. They outlive their use, so a repeated call allocates nothing.
class Memory {
 public:
  Memory() = default;
  Memory(const Memory&) = delete;
  ~Memory() { trim(0); }

  template <class T>
  T* take(Index count) {
    return static_cast<T*>(take_bytes(count * Index(sizeof(T))));
  }

  Index bytes() const {
    Index total = 0;
    for (const Buffer& buffer : buffers_) total += buffer.bytes;
    return total;
  }

  // Gives everything back, and frees all but `most` bytes of it.
  void trim(Index most) {
    used = 0;
    for (Buffer& buffer : buffers_)
      if (buffer.bytes < most) most -= buffer.bytes;
      else buffer.free();
  }

  // Gives back what was taken during its life.
  struct Scope {
    Memory& memory;
    std::size_t used = memory.used;
    ~Scope() { memory.used = used; }
  };

  std::size_t used = 0;
  void (*advise)(void*, Index) = [](void*, Index) {};  // told of memory to be filled

 private:
  struct Buffer {
    void* data = nullptr;
    Index bytes = 0;

    void free() {
      ::operator delete(data, kAlignment);
      *this = {};
    }
  };

  __attribute__((noinline)) void* take_bytes(Index bytes) {
    if (used == buffers_.size()) buffers_.emplace_back();
    Buffer& buffer = buffers_[used++];
    if (buffer.bytes < bytes || !buffer.data) {
      buffer.free();
      buffer = {::operator new(bytes, kAlignment), bytes};
      advise(buffer.data, bytes);
    }
    return buffer.data;
  }

  static constexpr std::align_val_t kAlignment{64};
  std::vector<Buffer> buffers_;
};

PERMEQ_COMMON void Call::parallel(Index tasks, Function<Index> task) const {
  if (tasks == 1) return task(0);
  struct Queue {
    Function<Index> task;
    Index tasks;
    std::atomic<Index> next{0};
  } queue{task, tasks};
  const auto drain = [](void* shared) {
    Queue& from = *static_cast<Queue*>(shared);
    for (Index t; (t = from.next++) < from.tasks;) from.task(t);
  };
  fork(drain, &queue, unsigned(threads), 0);
}
#endif
