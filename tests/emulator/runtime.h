#pragma once

#include <map>
#include <string>

namespace lockstep::emulator {

int current_device();

// The functions of a stand-in for a library that the back end loads when it starts.
using Exports = std::map<std::string, void*>;
Exports cublas_exports();
Exports nccl_exports();

// The cast holds a stand-in to the signature in NVIDIA's header.
#define LOCKSTEP_EXPORT(name, stand_in) \
  { #name, reinterpret_cast < void*>(static_cast <decltype(&::name)>(stand_in)) }

}  // namespace lockstep::emulator
