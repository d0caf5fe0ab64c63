// Asking the system for large pages of memory.
#pragma once
#include "vectors.hpp"

#ifdef __linux__
#include <sys/mman.h>
#endif

// Faulting a large buffer in, 4 KB at a time, can take longer than filling it.
inline void ask_for_huge_pages([[maybe_unused]] void* data,
                               [[maybe_unused]] Index bytes) {
#ifdef MADV_HUGEPAGE
  constexpr Index huge = 2 << 20;
  const Index skip = round_up(Index(data), huge) - Index(data);
  if (data && bytes >= 2 * huge)
    madvise(static_cast<char*>(data) + skip, (bytes - skip) / huge * huge,
            MADV_HUGEPAGE);
#endif
}
