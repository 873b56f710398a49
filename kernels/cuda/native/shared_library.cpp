#include "kernels/cuda/shared_library.h"

#include <dlfcn.h>

#include "core/error.h"

namespace lockstep::cuda {

void* shared_library(const std::string& file) {
  void* library = dlopen(file.c_str(), RTLD_NOW);
  if (library == nullptr) {
    const std::string reason = dlerror();
    library = dlopen((LOCKSTEP_TOOLKIT_LIBRARIES "/" + file).c_str(), RTLD_NOW);
    require(library != nullptr, "cannot load {} ({}); add its folder to LD_LIBRARY_PATH", file,
            reason);
  }
  return library;
}

void* library_function(const std::string& file, const char* name) {
  void* function = dlsym(shared_library(file), name);
  require(function != nullptr, "{} is too old: it has no {}", file, name);
  return function;
}

}  // namespace lockstep::cuda
