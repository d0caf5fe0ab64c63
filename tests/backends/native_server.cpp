// Follows a layer's kernels, and serves their calls over a pipe. Every tensor gets a
// heap block of its exact size, so that AddressSanitizer sees any access beyond it.
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <thread>
#include <vector>

static void fork_threads(void (*task)(void*), void* shared, unsigned count, unsigned) {
  std::vector<std::thread> threads;
  while (count--) threads.emplace_back(task, shared);
  for (std::thread& thread : threads) thread.join();
}

struct Received {
  Index bytes = 0;
  std::unique_ptr<char[]> data;

  Received() {
    if (std::fread(&bytes, sizeof bytes, 1, stdin) != 1) std::exit(0);
    data.reset(new char[bytes]);
    if (Index(std::fread(data.get(), 1, bytes, stdin)) != bytes) std::abort();
  }

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data.get());
  }
};

int main() {
  for (;;) {
    // The three arguments end to end, where they start, and where they hold pointers.
    const Received arguments, starts, pointers;
    std::vector<Received> tensors(pointers.bytes / sizeof(Index));
    char* base = arguments.data.get();
    const Index* place = pointers.as<Index>();
    for (const Received& tensor : tensors)
      *reinterpret_cast<char**>(base + *place++) = tensor.as<char>();
    arguments.as<Request>()->fork = fork_threads;
    const Index* start = starts.as<Index>();
    const Index result =
        run(arguments.as<Request>(), reinterpret_cast<SetArgument*>(base + start[0]),
            reinterpret_cast<Argument*>(base + start[1]));
    std::fwrite(&result, sizeof result, 1, stdout);
    for (const Received& tensor : tensors)
      std::fwrite(tensor.data.get(), 1, tensor.bytes, stdout);
    std::fflush(stdout);
  }
}
