#pragma once

#include <cstddef>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

// What AddressSanitizer must be told about memory and stacks that it did not make.
namespace lockstep::emulator::sanitizer {

#ifdef __SANITIZE_ADDRESS__

inline void forbid(void* memory, size_t bytes) { __asan_poison_memory_region(memory, bytes); }
inline void allow(void* memory, size_t bytes) { __asan_unpoison_memory_region(memory, bytes); }
inline void leave_stack(void** saved, const void* next_bottom, size_t next_bytes) {
  __sanitizer_start_switch_fiber(saved, next_bottom, next_bytes);
}
inline void enter_stack(void* saved, const void** last_bottom, size_t* last_bytes) {
  __sanitizer_finish_switch_fiber(saved, last_bottom, last_bytes);
}

#else

inline void forbid(void*, size_t) {}
inline void allow(void*, size_t) {}
inline void leave_stack(void**, const void*, size_t) {}
inline void enter_stack(void*, const void**, size_t*) {}

#endif

}  // namespace lockstep::emulator::sanitizer
