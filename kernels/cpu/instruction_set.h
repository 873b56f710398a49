#pragma once

#include <cstdint>
#include <string_view>

namespace lockstep::cpu {

// Each includes those before it.
enum class InstructionSet : uint8_t { baseline, avx2, avx512, avx512_bf16, amx };

constexpr std::string_view name_of(InstructionSet set) {
  constexpr std::string_view names[] = {"baseline", "avx2", "avx512", "avx512_bf16", "amx"};
  return names[static_cast<int>(set)];
}

// The best that this processor has and ONEDNN_MAX_CPU_ISA allows.
InstructionSet best_instruction_set();

}  // namespace lockstep::cpu
