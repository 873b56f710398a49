#include "kernels/cpu/simd/flat_kernels.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "kernels/cpu/simd/dispatch.h"
#include "kernels/scalar_rules.h"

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

HWY_FLATTEN void axpby(const Axpby& args, Range elements) {
  const Lanes a = LaneMath::constant(args.a);
  const Floats b = splat(args.b);
  const Row x = row_of(args.x, 0, elements.first);
  const Row y = row_of(args.y, 0, elements.first);
  const Row out = row_of(args.out, 0, elements.first);
  const Row copy = row_of(args.copy, 0, elements.first);
  for_each_part(elements.size(), [&](Part part) LOCKSTEP_LAMBDA {
    const Lanes scaled_y = to_lanes(hn::Mul(b, load(y, part)));
    const Lanes sum = LaneMath::fma(a, to_lanes(load(x, part)), scaled_y);
    store(to_vector(sum), out, part);
    if (copy) store(to_vector(sum), copy, part);
  });
}

float squared_norm(const View& x, Range elements) {
  const Row row = row_of(x, 0, elements.first);
  return dot(row, row, elements.size());
}

void divide(const View& x, float divisor, Range elements) {
  const Row row = row_of(x, 0, elements.first);
  for_each_part(elements.size(), [&](Part part) LOCKSTEP_LAMBDA {
    store(hn::Div(load(row, part), splat(divisor)), row, part);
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

constexpr hn::Rebind<int8_t, FloatTag> kByte;

void pack_int8(const float* values, std::byte* block) {
  Floats peaks = splat(0);
  Floats poison = splat(0);  // NaN from the first value that is not finite
  for (int64_t i = 0; i < kNormBlock; i += kLanes) {
    const Floats value = hn::LoadU(kFloat, values + i);
    peaks = hn::Max(peaks, hn::Abs(value));
    poison = hn::MulAdd(value, splat(0), poison);
  }
  const float scale = hn::GetLane(hn::MaxOfLanes(kFloat, peaks)) / 127 + sum_of_lanes(poison);
  std::memcpy(block, &scale, sizeof scale);
  auto* bytes = reinterpret_cast<int8_t*>(block + sizeof scale);
  if (!(scale > 0)) return void(std::memset(bytes, 0, kNormBlock));
  for (int64_t i = 0; i < kNormBlock; i += kLanes) {
    // A subnormal scale is coarse enough for a quotient to pass 127.
    const Floats steps = hn::Div(hn::LoadU(kFloat, values + i), splat(scale));
    const Floats held = hn::Min(hn::Max(steps, splat(-127)), splat(127));
    hn::StoreU(hn::DemoteTo(kByte, hn::NearestInt(held)), kByte, bytes + i);
  }
}

void add_int8(const std::byte* block, float* sum, Write write) {
  float scale = 0;
  std::memcpy(&scale, block, sizeof scale);
  const auto* bytes = reinterpret_cast<const int8_t*>(block + sizeof scale);
  for (int64_t i = 0; i < kNormBlock; i += kLanes) {
    const Floats steps = hn::ConvertTo(kFloat, hn::PromoteTo(kInt, hn::LoadU(kByte, bytes + i)));
    const Floats value = hn::Mul(steps, splat(scale));
    hn::StoreU(write == Write::overwrite ? value : hn::Add(hn::LoadU(kFloat, sum + i), value),
               kFloat, sum + i);
  }
}

uint64_t hash_values(const float* values, int64_t count, uint32_t salt) {
  // The halves of this many terms cannot overflow a sum of 32 bits.
  constexpr int64_t kRun = int64_t{1} << 16;
  Words salts =
      hn::Add(hn::Set(kWord, salt), hn::Mul(hn::Iota(kWord, 0), hn::Set(kWord, kHashStep)));
  const int64_t whole = count / kLanes * kLanes;
  uint64_t total = 0;
  for (int64_t first = 0; first < whole; first += kRun) {
    Words low = hn::Zero(kWord);
    Words high = hn::Zero(kWord);
    const int64_t end = std::min(first + kRun, whole);
    for (int64_t i = first; i < end; i += kLanes) {
      const Words terms =
          mix_lanes(hn::Xor(hn::BitCast(kWord, hn::LoadU(kFloat, values + i)), salts));
      low = hn::Add(low, hn::And(terms, hn::Set(kWord, 0xFFFF)));
      high = hn::Add(high, hn::ShiftRight<16>(terms));
      salts = hn::Add(salts, hn::Set(kWord, static_cast<uint32_t>(kLanes * kHashStep)));
    }
    total += hn::GetLane(hn::SumOfLanes(kWord, low));
    total += uint64_t{hn::GetLane(hn::SumOfLanes(kWord, high))} << 16;
  }
  for (int64_t i = whole; i < count; ++i) {
    total +=
        hash_term(salt + static_cast<uint32_t>(i) * kHashStep, std::bit_cast<uint32_t>(values[i]));
  }
  return total;
}

constexpr FlatKernels kTable = {adamw,    axpby,          squared_norm, divide,   convert,
                                sum_rows, sum_of_squares, pack_int8,    add_int8, hash_values};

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
