// Loads, stores and arithmetic that the vector kernels share. Highway includes this file once for
// each target.
#if defined(LOCKSTEP_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_VECTORS_INL_H
#undef LOCKSTEP_VECTORS_INL_H
#else
#define LOCKSTEP_VECTORS_INL_H
#endif

#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>

#include "core/half.h"
#include "core/view.h"

#undef LOCKSTEP_WIDE_TARGET
#define LOCKSTEP_WIDE_TARGET (HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3)
// Lambdas do not inherit the target of the function around them.
#define LOCKSTEP_LAMBDA HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;
constexpr FloatTag kFloat;
constexpr hn::Rebind<uint32_t, FloatTag> kWord;
constexpr hn::Rebind<int32_t, FloatTag> kInt;
constexpr hn::Rebind<uint16_t, FloatTag> kHalfWord;
using Words = hn::Vec<hn::Rebind<uint32_t, FloatTag>>;
constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(kFloat));

HWY_INLINE Floats splat(float value) { return hn::Set(kFloat, value); }
HWY_INLINE float sum_of_lanes(Floats values) { return hn::GetLane(hn::SumOfLanes(kFloat, values)); }

// Elements of any floating type. Choosing the type at each access costs a predictable branch, and
// saves compiling every kernel for every combination of types.
struct Row {
  std::byte* data;
  DType dtype;

  HWY_INLINE explicit operator bool() const { return data != nullptr; }
};

HWY_INLINE Row float_row(float* data) { return {reinterpret_cast<std::byte*>(data), DType::fp32}; }

// Null for a view that is absent.
HWY_INLINE Row row_of(const View& view, int64_t row, int64_t first_col = 0) {
  if (!view) return {nullptr, view.dtype};
  return {view.as<std::byte>() + (row * view.stride + first_col) * size_of(view.dtype), view.dtype};
}

// Where one vector lies in a row. Only a row's last vector has fewer than kLanes elements.
struct Part {
  int64_t first;
  int64_t count = kLanes;
};

// One body serves the whole vectors and the last part, so that they round alike.
template <typename Body>
HWY_INLINE void for_each_part(int64_t count, const Body& body) {
  int64_t first = 0;
  for (; first + kLanes <= count; first += kLanes) body(Part{first});
  if (first < count) body(Part{first, count - first});
}

HWY_INLINE Words load_half_words(const uint16_t* from) {
  return hn::PromoteTo(kWord, hn::LoadU(kHalfWord, from));
}

// Below AVX2, Highway's fp16 conversions turn infinity and NaN into finite numbers.
HWY_INLINE Floats load_fp16(const uint16_t* from) {
#if LOCKSTEP_WIDE_TARGET
  const hn::Rebind<hwy::float16_t, FloatTag> half;
  return hn::PromoteTo(kFloat, hn::BitCast(half, hn::LoadU(kHalfWord, from)));
#else
  float lanes[kLanes];
  decode(from, DType::fp16, lanes);
  return hn::LoadU(kFloat, lanes);
#endif
}

HWY_INLINE void store_fp16(Floats values, uint16_t* to) {
#if LOCKSTEP_WIDE_TARGET
  const hn::Rebind<hwy::float16_t, FloatTag> half;
  hn::StoreU(hn::BitCast(kHalfWord, hn::DemoteTo(half, values)), kHalfWord, to);
#else
  float lanes[kLanes];
  hn::StoreU(values, kFloat, lanes);
  encode(lanes, DType::fp16, to);
#endif
}

// Highway's own conversion truncates.
HWY_INLINE void store_bf16(Floats values, uint16_t* to) {
  const Words bits = hn::BitCast(kWord, values);
  const Words odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kWord, 1));
  const Words rounded = hn::IfThenElse(hn::RebindMask(kWord, hn::IsNaN(values)),
                                       hn::Or(bits, hn::Set(kWord, 0x400000)),
                                       hn::Add(hn::Add(bits, odd), hn::Set(kWord, 0x7FFF)));
  hn::StoreU(hn::TruncateTo(kHalfWord, hn::ShiftRight<16>(rounded)), kHalfWord, to);
}

HWY_INLINE Floats load_whole(Row row, int64_t first) {
  if (row.dtype == DType::fp32)
    return hn::LoadU(kFloat, reinterpret_cast<float*>(row.data) + first);
  const uint16_t* from = reinterpret_cast<uint16_t*>(row.data) + first;
  if (row.dtype == DType::fp16) return load_fp16(from);
  return hn::BitCast(kFloat, hn::ShiftLeft<16>(load_half_words(from)));
}

HWY_INLINE void store_whole(Floats values, Row row, int64_t first) {
  if (row.dtype == DType::fp32) {
    hn::StoreU(values, kFloat, reinterpret_cast<float*>(row.data) + first);
  } else if (row.dtype == DType::bf16) {
    store_bf16(values, reinterpret_cast<uint16_t*>(row.data) + first);
  } else {
    store_fp16(values, reinterpret_cast<uint16_t*>(row.data) + first);
  }
}

// Vectors cross these two calls in memory: g++ may clear their upper halves around a call.
HWY_NOINLINE inline void read_short(Row row, Part part, float* lanes) {
  HWY_ALIGN std::byte stored[sizeof(float) * kLanes] = {};
  const int64_t size = size_of(row.dtype);
  std::memcpy(stored, row.data + part.first * size, part.count * size);
  hn::StoreU(load_whole({stored, row.dtype}, 0), kFloat, lanes);
}

HWY_NOINLINE inline void write_short(const float* lanes, Row row, Part part) {
  HWY_ALIGN std::byte stored[sizeof(float) * kLanes];
  const int64_t size = size_of(row.dtype);
  store_whole(hn::LoadU(kFloat, lanes), {stored, row.dtype}, 0);
  std::memcpy(row.data + part.first * size, stored, part.count * size);
}

// Lanes past the part's count are 0.
HWY_INLINE Floats load(Row row, Part part) {
  if (part.count == kLanes) return load_whole(row, part.first);
  HWY_ALIGN float lanes[kLanes];
  read_short(row, part, lanes);
  return hn::Load(kFloat, lanes);
}

// Lanes past the part's count are minus infinity, which a softmax passes over.
HWY_INLINE Floats load_logits(Row logits, Part part) {
  if (part.count == kLanes) return load(logits, part);
  return hn::IfThenElse(hn::FirstN(kFloat, part.count), load(logits, part),
                        splat(-std::numeric_limits<float>::infinity()));
}

HWY_INLINE void store(Floats values, Row row, Part part) {
  if (part.count == kLanes) return store_whole(values, row, part.first);
  HWY_ALIGN float lanes[kLanes];
  hn::Store(values, kFloat, lanes);
  write_short(lanes, row, part);
}

HWY_INLINE float dot(Row a, Row b, int64_t count) {
  Floats sum = splat(0);
  for_each_part(count, [&](Part part) LOCKSTEP_LAMBDA {
    sum = hn::MulAdd(load(a, part), load(b, part), sum);
  });
  return sum_of_lanes(sum);
}

// mix32() of core/random.h on every lane.
HWY_INLINE Words mix_lanes(Words x) {
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<16>(x)), hn::Set(kWord, 0x85EBCA6B));
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<13>(x)), hn::Set(kWord, 0xC2B2AE35));
  return hn::Xor(x, hn::ShiftRight<16>(x));
}

// exp(x) for x below 88, to two units in the last place; 0 below -87, so never subnormal. Unlike
// Highway's Exp it keeps NaN.
HWY_INLINE Floats exponential(Floats x) {
  // Adding 1.5 * 2^23 rounds to an integer n, and leaves n + 127 in the low bits.
  const Floats shift = splat(0x1.8p23F + 127);
  const Floats shifted = hn::MulAdd(x, splat(1.44269504F), shift);
  const Floats n = hn::Sub(shifted, shift);
  // ln 2 in two parts, of which the first multiplies exactly.
  const Floats r =
      hn::NegMulAdd(n, splat(1.42860677e-6F), hn::NegMulAdd(n, splat(0.693145752F), x));
  // A least-squares fit of exp(r) for |r| <= ln(2) / 2.
  Floats series = hn::MulAdd(splat(0.00137514078F), r, splat(0.00836891634F));
  series = hn::MulAdd(series, r, splat(0.0416695331F));
  series = hn::MulAdd(series, r, splat(0.166665185F));
  series = hn::MulAdd(series, r, splat(0.499999886F));
  series = hn::MulAdd(series, r, splat(1));
  series = hn::MulAdd(series, r, splat(1));
  const Floats power = hn::BitCast(kFloat, hn::ShiftLeft<23>(hn::BitCast(kWord, shifted)));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-87)), hn::Mul(series, power));
}

// Through exp(-2 |x|), which cannot overflow. Near 0 that would cancel, so Taylor's series serves.
HWY_INLINE Floats hyperbolic_tangent(Floats x) {
  const Floats small = exponential(hn::Mul(hn::Abs(x), splat(-2)));
  const Floats far = hn::Div(hn::Sub(splat(1), small), hn::Add(splat(1), small));
  const Floats square = hn::Mul(x, x);
  Floats series = hn::MulAdd(splat(62.0F / 2835), square, splat(-17.0F / 315));
  series = hn::MulAdd(series, square, splat(2.0F / 15));
  series = hn::MulAdd(series, square, splat(-1.0F / 3));
  return hn::IfThenElse(hn::Lt(square, splat(0.0625F)), hn::MulAdd(hn::Mul(series, square), x, x),
                        hn::CopySign(far, x));
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
