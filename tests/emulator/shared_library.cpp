#include "kernels/cuda/shared_library.h"

#include "core/error.h"
#include "tests/emulator/runtime.h"

namespace lockstep::cuda {

// Nothing of NVIDIA's is ever loaded: a function with no stand-in is missing.
void* library_function(const std::string& file, const char* name) {
  for (const emulator::Exports& exports : {emulator::cublas_exports(), emulator::nccl_exports()}) {
    if (const auto found = exports.find(name); found != exports.end()) return found->second;
  }
  fail("the emulator has no stand-in for {} of {}", name, file);
}

}  // namespace lockstep::cuda
