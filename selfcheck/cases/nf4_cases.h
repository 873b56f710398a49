#pragma once

#include <cstdint>
#include <vector>

#include "selfcheck/cases/cases.h"

namespace lockstep {

std::vector<KernelCase> expand_nf4_cases();
std::vector<KernelCase> nf4_matmul_cases();

// Blocks as the 32-bit words that arrays are uploaded in.
std::vector<int32_t> nf4_words(const std::vector<float>& values);

}  // namespace lockstep
