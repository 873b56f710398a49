#pragma once

#include <cstddef>

// The running block's shared memory: the launch's dynamic bytes, and every __shared__ variable.
namespace lockstep::emulator {

void resize_dynamic_shared(size_t bytes);
void* dynamic_shared_bytes();
void poison_shared();
bool is_shared(const void* address, size_t bytes);

}  // namespace lockstep::emulator
