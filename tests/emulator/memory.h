#pragma once

#include <cstddef>
#include <cstdint>

// Device memory and pinned host memory. Both start as poison.
namespace lockstep::emulator {

// A byte that makes a NaN of every floating type, and -1 of every integer.
constexpr int kPoison = 0xFF;

enum class Memory : uint8_t {
  device,
  pinned,
  pageable,
  invalid,  // freed, or running past the end of its allocation
};

// Null when the device is full.
void* allocate(Memory kind, size_t bytes);
// False unless allocate() returned `address` for that kind.
bool release(Memory kind, void* address);
size_t device_bytes_in_use();

Memory kind_of(const void* address, size_t bytes);

// Touching device memory ends the process, except while one of these exists.
class DeviceAccess {
 public:
  DeviceAccess();
  ~DeviceAccess();
  DeviceAccess(const DeviceAccess&) = delete;
  DeviceAccess& operator=(const DeviceAccess&) = delete;
};

inline bool is_aligned(const void* address, size_t bytes) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

inline bool lies_in(const void* address, size_t bytes, const void* region, size_t region_bytes) {
  const uintptr_t offset =
      reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(region);
  return offset <= region_bytes && bytes <= region_bytes - offset;
}

}  // namespace lockstep::emulator
