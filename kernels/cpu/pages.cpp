#include "kernels/cpu/pages.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <utility>

#include "core/dtype.h"
#include "core/error.h"
#include "core/integers.h"

namespace lockstep::cpu {
namespace {

constexpr int64_t kAlignment = 256;
constexpr int64_t kHugePage = int64_t{2} << 20;
constexpr int64_t kLargestBasePage = int64_t{64} << 10;

void* map_huge(int64_t bytes) {
  const int64_t kept = round_up(bytes, kLargestBasePage);
  void* mapped =
      mmap(nullptr, kept + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  // Only an aligned range can become a huge page. Trimming the rest and the advice may both fail
  // without harm.
  const auto address = reinterpret_cast<intptr_t>(mapped);
  const int64_t lead = round_up(address, kHugePage) - address;
  std::byte* start = static_cast<std::byte*>(mapped) + lead;
  if (lead > 0) munmap(mapped, lead);
  munmap(start + kept, kHugePage - lead);
  madvise(start, kept, MADV_HUGEPAGE);
  return start;
}

}  // namespace

void* allocate_pages(int64_t bytes) {
  void* memory = nullptr;
  if (bytes < kHugePage) {
    memory = std::aligned_alloc(kAlignment, round_up(std::max<int64_t>(bytes, 1), kAlignment));
  } else if (bytes < INT64_MAX / 2) {
    memory = map_huge(bytes);
  }
  if (memory == nullptr) {
    throw OutOfMemory(fmt::format("out of memory: the system refused {} more bytes", bytes));
  }
  return memory;
}

void release_pages(void* memory, int64_t bytes) noexcept {
  if (bytes < kHugePage) {
    std::free(memory);
  } else {
    munmap(memory, round_up(bytes, kLargestBasePage));
  }
}

float* Scratch::floats(int64_t count) {
  const int64_t bytes = count * size_of(DType::fp32);
  if (bytes > bytes_) {
    release_pages(std::exchange(data_, nullptr), std::exchange(bytes_, 0));
    // Packed blocks fill the L2 cache evenly only if they are contiguous in physical memory.
    const int64_t rounded = round_up(bytes, kHugePage);
    data_ = allocate_pages(rounded);
    bytes_ = rounded;
  }
  return static_cast<float*>(data_);
}

}  // namespace lockstep::cpu
