#include "kernels/cpu/simd/decode_kernels.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/cpu/simd/dispatch.h"
#include "kernels/scalar_rules.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/decode_kernels.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

// Keys whose softmax is taken together.
constexpr int64_t kKeysAtOnce = 64;

void paged_attention(const PagedAttention& args, int64_t row, int64_t head, float* sums) {
  const int64_t qk_size = args.q.cols / args.heads;
  const int64_t v_size = args.out.cols / args.heads;
  const int64_t kv_head = head / (args.heads / args.kv_heads);
  const int32_t* blocks = args.block_table.as<int32_t>() + row * args.block_table.stride;
  const int64_t end = args.lengths.as<int32_t>()[row];
  const int64_t begin = args.window > 0 ? std::max<int64_t>(end - args.window, 0) : 0;
  const Row query = row_of(args.q, row, head * qk_size);
  const Row mixed = float_row(sums);
  std::fill_n(sums, v_size, 0.0F);
  float largest = std::numeric_limits<float>::lowest();
  float total = 0;

  for (int64_t first = begin; first < end; first += kKeysAtOnce) {
    const int64_t count = std::min(kKeysAtOnce, end - first);
    float weights[kKeysAtOnce];
    Row values[kKeysAtOnce];
    float peak = largest;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t key = first + i;
      const int64_t slot =
          blocks[key / args.block_tokens] * args.block_tokens + key % args.block_tokens;
      values[i] = row_of(args.v, slot, kv_head * v_size);
      weights[i] = args.scale * dot(query, row_of(args.k, slot, kv_head * qk_size), qk_size);
      weights[i] = soft_capped(weights[i], args.softcap);
      peak = std::max(peak, weights[i]);
    }
    const float correction = std::exp(largest - peak);
    largest = peak;
    Floats added = splat(0);
    for_each_part(count, [&](Part part) LOCKSTEP_LAMBDA {
      const Floats scores = load_logits(float_row(weights), part);
      const Floats terms = exponential(hn::Sub(scores, splat(peak)));
      store(terms, float_row(weights), part);
      added = hn::Add(added, terms);
    });
    total = total * correction + sum_of_lanes(added);
    for_each_part(v_size, [&](Part part) LOCKSTEP_LAMBDA {
      Floats sum = hn::Mul(load(mixed, part), splat(correction));
      for (int64_t i = 0; i < count; ++i) {
        sum = hn::MulAdd(load(values[i], part), splat(weights[i]), sum);
      }
      store(sum, mixed, part);
    });
  }
  const Row out = row_of(args.out, row, head * v_size);
  for_each_part(v_size, [&](Part part) LOCKSTEP_LAMBDA {
    store(hn::Div(load(mixed, part), splat(total)), out, part);
  });
}

constexpr DecodeKernels kTable = {paged_attention};

}  // namespace
}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

const DecodeKernels& decode_kernels(InstructionSet set) {
  return LOCKSTEP_CHOOSE_TABLE(DecodeKernels, set);
}

}  // namespace lockstep::cpu
#endif
