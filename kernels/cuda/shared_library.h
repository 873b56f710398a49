#pragma once

#include <string>

namespace lockstep::cuda {

// One of NVIDIA's large libraries, or a function of one. They are loaded on first use and never
// unloaded, so a run on the CPU neither needs them nor waits for them. Throws if either is missing.
void* shared_library(const std::string& file);
void* library_function(const std::string& file, const char* name);

// Declares a member that points to the function of its name in the class's file().
#define LOCKSTEP_IMPORT(name)                                             \
  decltype(&::name) const name = /* NOLINT(bugprone-macro-parentheses) */ \
      reinterpret_cast<decltype(&::name)>(::lockstep::cuda::library_function(file(), #name))

}  // namespace lockstep::cuda
