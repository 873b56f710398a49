#pragma once

#include <cstdint>

namespace lockstep::cpu {

// Aligned to 256 bytes; large blocks lie on huge pages where the system has them. Throws
// OutOfMemory.
void* allocate_pages(int64_t bytes);
void release_pages(void* memory, int64_t bytes) noexcept;

// Working memory that grows to the largest request and then stays.
class Scratch {
 public:
  Scratch() = default;
  ~Scratch() { release_pages(data_, bytes_); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  // The contents are unspecified.
  float* floats(int64_t count);

 private:
  void* data_ = nullptr;
  int64_t bytes_ = 0;
};

}  // namespace lockstep::cpu
