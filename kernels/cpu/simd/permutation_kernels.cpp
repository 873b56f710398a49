#include "kernels/cpu/simd/permutation_kernels.h"

#include <cstdint>
#include <cstring>

#include "kernels/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/permutation_kernels.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

void permute(const Permutation& args, const View& outputs, const View& dweights, Range tokens) {
  const int64_t cols = args.tokens.cols;
  for (int64_t t = tokens.first; t < tokens.end; ++t) {
    const Row token = row_of(args.tokens, t);
    for (int64_t at = t * args.top_k(); at < (t + 1) * args.top_k(); ++at) {
      const int64_t slot = args.slot(at);
      if (dweights) {
        dweights.as<float>()[at] = slot == kNoExpert ? 0 : dot(token, row_of(outputs, slot), cols);
      }
      if (slot == kNoExpert) continue;
      const Row copy = row_of(args.rows, slot);
      if (!args.weights) {
        std::memcpy(copy.data, token.data, cols * size_of(token.dtype));
        continue;
      }
      const Floats weight = splat(args.weight(at));
      for_each_part(cols, [&](Part part) LOCKSTEP_LAMBDA {
        store(hn::Mul(weight, load(token, part)), copy, part);
      });
    }
  }
}

// A token's rows are read side by side, so that their cache misses overlap.
void unpermute(const Permutation& args, const View& addend, Range tokens) {
  Row rows[kMostExpertsPerToken];
  float weights[kMostExpertsPerToken];
  for (int64_t t = tokens.first; t < tokens.end; ++t) {
    int count = 0;
    for (int64_t at = t * args.top_k(); at < (t + 1) * args.top_k(); ++at) {
      if (args.slot(at) == kNoExpert) continue;
      rows[count] = row_of(args.rows, args.slot(at));
      weights[count++] = args.weight(at);
    }
    const Row start = row_of(addend, t);
    const Row token = row_of(args.tokens, t);
    for_each_part(args.tokens.cols, [&](Part part) LOCKSTEP_LAMBDA {
      Floats sum = start ? load(start, part) : splat(0);
      for (int j = 0; j < count; ++j) sum = hn::MulAdd(splat(weights[j]), load(rows[j], part), sum);
      store(sum, token, part);
    });
  }
}

constexpr PermutationKernels kTable = {permute, unpermute};

}  // namespace
}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

const PermutationKernels& permutation_kernels(InstructionSet set) {
  return LOCKSTEP_CHOOSE_TABLE(PermutationKernels, set);
}

}  // namespace lockstep::cpu
#endif
