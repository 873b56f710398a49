#include "tests/emulator/kernel_launch.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>

#include "tests/emulator/control.h"
#include "tests/emulator/fault.h"
#include "tests/emulator/memory.h"
#include "tests/emulator/symbols.h"
#include "tests/emulator/tally.h"
#include "tests/emulator/threads.h"

namespace lockstep::emulator {
namespace {

constexpr size_t kDefaultSharedBytes = size_t{48} * 1024;
constexpr size_t kMostArgumentBytes = 4096;

std::map<const void*, size_t> shared_bytes_by_kernel;

bool within_limits(dim3 grid, dim3 block) {
  const auto within = [](unsigned value, unsigned most) { return value >= 1 && value <= most; };
  return within(grid.x, 0x7FFFFFFF) && within(grid.y, 65535) && within(grid.z, 65535) &&
         within(block.x, 1024) && within(block.y, 1024) && within(block.z, 64) &&
         block.x * block.y * block.z <= 1024;
}

// A word counts as a pointer when it is an address in use. Sizes and counts stay far below those.
bool is_forbidden_pointer(const void* word) {
  const auto value = reinterpret_cast<uintptr_t>(word);
  if (value < uintptr_t{1} << 44 || value >= uintptr_t{1} << 48) return false;
  if (kind_of(word, 0) == Memory::device) return false;
  const char* page = static_cast<const char*>(word) - value % sysconf(_SC_PAGESIZE);
  unsigned char resident = 0;
  return mincore(const_cast<char*>(page), 1, &resident) == 0;
}

bool holds_forbidden_pointer(const KernelArgument& argument) {
  if (!argument.may_hold_pointers) return false;
  for (size_t at = 0; at < argument.bytes.size(); at += sizeof(void*)) {
    const void* word = nullptr;
    std::memcpy(static_cast<void*>(&word), &argument.bytes[at], sizeof word);
    if (is_forbidden_pointer(word)) return true;
  }
  return false;
}

}  // namespace

int shared_bytes_limit() {
  const int64_t capability = settings().capability;
  return 1024 * (capability == 90 || capability == 100 ? 227 : capability == 80 ? 163 : 99);
}

cudaError_t enqueue(const KernelLaunch& launch) {
  if (!within_limits(launch.grid, launch.block)) {
    return reject(
        cudaErrorInvalidConfiguration,
        fmt::format("no grid can have {}x{}x{} blocks of {}x{}x{} threads", launch.grid.x,
                    launch.grid.y, launch.grid.z, launch.block.x, launch.block.y, launch.block.z));
  }
  const auto limit = shared_bytes_by_kernel.try_emplace(launch.kernel, kDefaultSharedBytes).first;
  if (launch.shared_bytes > limit->second) {
    return reject(cudaErrorInvalidValue, "more shared memory than the kernel has opted in to");
  }
  size_t argument_bytes = 0;
  for (const KernelArgument& argument : launch.arguments) {
    argument_bytes += argument.bytes.size();
    if (holds_forbidden_pointer(argument)) {
      return reject(cudaErrorInvalidValue, "a kernel was given a host pointer or a freed one");
    }
  }
  if (argument_bytes > kMostArgumentBytes) {
    return reject(cudaErrorInvalidValue, "a kernel's arguments exceed 4 KiB");
  }
  ++counters().launches;
  const auto describe = [&] { return Job{"kernel", kernel_name(launch.kernel)}; };
  return run_or_count(launch.stream, describe, [launch] {
    run_grid(launch.grid, launch.block, launch.shared_bytes, launch.thread);
    return true;
  });
}

}  // namespace lockstep::emulator

cudaError_t cudaFuncSetAttribute(const void* func, cudaFuncAttribute attr, int value) {
  using namespace lockstep::emulator;
  if (attr != cudaFuncAttributeMaxDynamicSharedMemorySize) fault("an attribute is not modelled");
  if (value < 0 || value > shared_bytes_limit()) {
    return reject(cudaErrorInvalidValue, "more shared memory than the card has");
  }
  shared_bytes_by_kernel[func] = value;
  return cudaSuccess;
}
