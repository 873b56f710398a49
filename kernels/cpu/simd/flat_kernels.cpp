#include "kernels/cpu/simd/flat_kernels.h"

#include <array>
#include <cmath>

#include "kernels/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/flat_kernels.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

// adamw_rule() is compiled for no target in particular, so its values are plain structs; once it
// is inlined they live in registers.
struct Lanes {
  float values[kLanes];
};

HWY_INLINE Floats to_vector(const Lanes& lanes) { return hn::LoadU(kFloat, lanes.values); }

HWY_INLINE Lanes to_lanes(Floats vector) {
  Lanes lanes;
  hn::StoreU(vector, kFloat, lanes.values);
  return lanes;
}

struct LaneMath {
  static Lanes constant(float value) { return to_lanes(splat(value)); }
  static Lanes sqrt(const Lanes& a) { return to_lanes(hn::Sqrt(to_vector(a))); }
  static Lanes mul(const Lanes& a, const Lanes& b) {
    return to_lanes(hn::Mul(to_vector(a), to_vector(b)));
  }
  static Lanes div(const Lanes& a, const Lanes& b) {
    return to_lanes(hn::Div(to_vector(a), to_vector(b)));
  }
  static Lanes fma(const Lanes& a, const Lanes& b, const Lanes& c) {
#if LOCKSTEP_WIDE_TARGET
    return to_lanes(hn::MulAdd(to_vector(a), to_vector(b), to_vector(c)));
#else
    // Here Highway's MulAdd would round twice.
    Lanes sum;
    for (int64_t i = 0; i < kLanes; ++i) {
      sum.values[i] = std::fma(a.values[i], b.values[i], c.values[i]);
    }
    return sum;
#endif
  }
};

HWY_FLATTEN void adamw(const AdamWViews& views, const AdamWStep& shared_step, Range elements) {
  const AdamWStep step = shared_step;  // a copy, which the stores below cannot alias
  const Row masters = row_of(views.master, 0, elements.first);
  const Row gradients = row_of(views.gradient, 0, elements.first);
  const Row firsts = row_of(views.first_moment, 0, elements.first);
  const Row seconds = row_of(views.second_moment, 0, elements.first);
  const Row working = row_of(views.working, 0, elements.first);
  for_each_part(elements.size(), [&](Part part) LOCKSTEP_LAMBDA {
    Lanes first = to_lanes(load(firsts, part));
    Lanes second = to_lanes(load(seconds, part));
    Lanes master = to_lanes(load(masters, part));
    adamw_rule(LaneMath{}, step, to_lanes(load(gradients, part)), first, second, master);
    store(to_vector(first), firsts, part);
    store(to_vector(second), seconds, part);
    store(to_vector(master), masters, part);
    if (working) store(to_vector(master), working, part);
  });
}

// Every 16-bit matmul ends here, so the types are constants of the loop.
template <DType kFrom, DType kTo>
void convert_as(const View& from, const View& bias, const View& to) {
  const Row addend = row_of(bias, 0);
  for (int64_t row = 0; row < from.rows; ++row) {
    const Row in = {row_of(from, row).data, kFrom};
    const Row out = {row_of(to, row).data, kTo};
    for_each_part(from.cols, [&](Part part) LOCKSTEP_LAMBDA {
      const Floats value = load(in, part);
      store(addend ? hn::Add(value, load(addend, part)) : value, out, part);
    });
  }
}

template <DType kFrom>
constexpr std::array kConversionsFrom = {
    convert_as<kFrom, DType::fp32>, convert_as<kFrom, DType::bf16>, convert_as<kFrom, DType::fp16>};

void convert(const View& from, const View& bias, const View& to) {
  static constexpr std::array kConversions = {
      kConversionsFrom<DType::fp32>, kConversionsFrom<DType::bf16>, kConversionsFrom<DType::fp16>};
  kConversions[static_cast<int>(from.dtype)][static_cast<int>(to.dtype)](from, bias, to);
}

void sum_rows(const View& rows, const View& sum, Write write) {
  const Row total = {sum.as<std::byte>(), DType::fp32};
  if (rows.rows == 0 && write == Write::overwrite) std::memset(sum.data, 0, sum.bytes());
  for (int64_t row = 0; row < rows.rows; ++row) {
    const Row in = row_of(rows, row);
    const bool starts = row == 0 && write == Write::overwrite;
    for_each_part(rows.cols, [&](Part part) LOCKSTEP_LAMBDA {
      const Floats value = load(in, part);
      store(starts ? value : hn::Add(load(total, part), value), total, part);
    });
  }
}

float sum_of_squares(const float* values) {
  Floats sum = splat(0);
  for (int64_t i = 0; i < kNormBlock; i += kLanes) {
    const Floats value = hn::LoadU(kFloat, values + i);
    sum = hn::MulAdd(value, value, sum);
  }
  return sum_of_lanes(sum);
}

constexpr FlatKernels kTable = {adamw, convert, sum_rows, sum_of_squares};

}  // namespace
}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

const FlatKernels& flat_kernels(InstructionSet set) {
  return LOCKSTEP_CHOOSE_TABLE(FlatKernels, set);
}

}  // namespace lockstep::cpu
#endif
