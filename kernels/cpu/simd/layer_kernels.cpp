#include "kernels/cpu/simd/layer_kernels.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>
#include <utility>

#include "core/random.h"
#include "kernels/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/layer_kernels.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

// mix32() of core/random.h on every lane.
HWY_INLINE Words mix_lanes(Words x) {
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<16>(x)), hn::Set(kWord, 0x85EBCA6B));
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<13>(x)), hn::Set(kWord, 0xC2B2AE35));
  return hn::Xor(x, hn::ShiftRight<16>(x));
}

HWY_INLINE Floats drop(Floats values, const Dropout& dropout, uint64_t row_key, Part part) {
  const Words columns = hn::Add(hn::Iota(kWord, 0), hn::Set(kWord, part.first));
  const Words inner = mix_lanes(hn::Xor(columns, hn::Set(kWord, static_cast<uint32_t>(row_key))));
  const Words bits = mix_lanes(hn::Add(inner, hn::Set(kWord, row_key >> 32)));
  const auto dropped = hn::RebindMask(kFloat, hn::Lt(bits, hn::Set(kWord, dropout.threshold)));
  return hn::IfThenZeroElse(dropped, hn::Mul(values, splat(dropout.keep_scale)));
}

void residual(const Residual& terms, const View& sum, Range rows) {
  const Dropout dropout = terms.dropout;
  const Row bias = row_of(terms.bias, 0);
  for (int64_t t = rows.first; t < rows.end; ++t) {
    const Row stream = row_of(terms.stream, t);
    const Row branch = row_of(terms.branch, t);
    const Row out = row_of(sum, t);
    const uint64_t row_key =
        dropout.threshold != 0 ? random_bits(dropout.key, dropout.tokens.as<int32_t>()[t]) : 0;
    for_each_part(sum.cols, [&](Part part) LOCKSTEP_LAMBDA {
      Floats value = load(branch, part);
      if (bias) value = hn::Add(value, load(bias, part));
      if (dropout.threshold != 0) value = drop(value, dropout, row_key, part);
      if (stream) value = hn::Add(value, load(stream, part));
      store(value, out, part);
    });
  }
}

float dot(Row a, Row b, int64_t count) {
  Floats sum = splat(0);
  for_each_part(count, [&](Part part) LOCKSTEP_LAMBDA {
    sum = hn::MulAdd(load(a, part), load(b, part), sum);
  });
  return sum_of_lanes(sum);
}

void rms_norm_forward(const View& x, const RmsNorm& norm, Range rows) {
  const Row gain = row_of(norm.gain, 0);
  for (int64_t t = rows.first; t < rows.end; ++t) {
    const Row in = row_of(x, t);
    const Row out = row_of(norm.y, t);
    const float mean_square = dot(in, in, x.cols) / static_cast<float>(x.cols);
    const float inverse_rms = 1 / std::sqrt(mean_square + norm.epsilon);
    norm.inverse_rms.as<float>()[t] = inverse_rms;
    for_each_part(x.cols, [&](Part part) LOCKSTEP_LAMBDA {
      store(hn::Mul(hn::Mul(load(in, part), splat(inverse_rms)), load(gain, part)), out, part);
    });
  }
}

// With n = x * inverse_rms and dn = dy * gain: dx = inverse_rms * (dn - n * mean(dn * n)).
void rms_norm_backward(const RmsNormBackward& args, const View& dgain, Range rows) {
  const int64_t cols = args.x.cols;
  const Row gain = row_of(args.gain, 0);
  const Row dgain_sum = {dgain.as<std::byte>(), DType::fp32};
  std::memset(dgain.data, 0, dgain.bytes());
  for (int64_t t = rows.first; t < rows.end; ++t) {
    const Row x = row_of(args.x, t);
    const Row dy = row_of(args.dy, t);
    const Row addend = row_of(args.dx_addend, t);
    const Row dx = row_of(args.dx, t);
    const Floats inverse_rms = splat(args.inverse_rms.as<float>()[t]);
    Floats sum = splat(0);
    for_each_part(cols, [&](Part part) LOCKSTEP_LAMBDA {
      const Floats term = hn::Mul(load(dy, part), hn::Mul(load(x, part), inverse_rms));
      store(hn::Add(load(dgain_sum, part), term), dgain_sum, part);
      sum = hn::MulAdd(term, load(gain, part), sum);
    });
    const Floats mean = splat(sum_of_lanes(sum) / static_cast<float>(cols));
    for_each_part(cols, [&](Part part) LOCKSTEP_LAMBDA {
      const Floats dn = hn::Mul(load(dy, part), load(gain, part));
      const Floats n = hn::Mul(load(x, part), inverse_rms);
      const Floats own = hn::Mul(hn::NegMulAdd(n, mean, dn), inverse_rms);
      store(addend ? hn::Add(own, load(addend, part)) : own, dx, part);
    });
  }
}

void rope(const Rope& args, Range rows) {
  const int64_t half = args.table.cols / 2;
  const Floats direction = splat(args.inverse ? -1 : 1);
  for (int64_t t = rows.first; t < rows.end; ++t) {
    const int32_t position = args.positions.as<int32_t>()[t];
    const Row cosines = row_of(args.table, position);
    const Row sines = row_of(args.table, position, half);
    for (int64_t head = 0; head < args.x.cols; head += 2 * half) {
      const Row low = row_of(args.x, t, head);
      const Row high = row_of(args.x, t, head + half);
      for_each_part(half, [&](Part part) LOCKSTEP_LAMBDA {
        const Floats cosine = load(cosines, part);
        const Floats sine = hn::Mul(load(sines, part), direction);
        const Floats a = load(low, part);
        const Floats b = load(high, part);
        store(hn::NegMulAdd(b, sine, hn::Mul(a, cosine)), low, part);
        store(hn::MulAdd(a, sine, hn::Mul(b, cosine)), high, part);
      });
    }
  }
}

// Through exp(-|x|), which cannot overflow.
HWY_INLINE Floats sigmoid(Floats x) {
  const Floats small = exponential(hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, splat(0)), small, splat(1)), hn::Add(small, splat(1)));
}

void swiglu_forward(const View& gate_up, const View& y, Range rows) {
  for (int64_t t = rows.first; t < rows.end; ++t) {
    const Row gates = row_of(gate_up, t);
    const Row ups = row_of(gate_up, t, y.cols);
    const Row out = row_of(y, t);
    for_each_part(y.cols, [&](Part part) LOCKSTEP_LAMBDA {
      const Floats gate = load(gates, part);
      store(hn::Mul(hn::Mul(gate, sigmoid(gate)), load(ups, part)), out, part);
    });
  }
}

void swiglu_backward(const View& gate_up, const View& dy, const View& dgate_up, Range rows) {
  for (int64_t t = rows.first; t < rows.end; ++t) {
    const Row gates = row_of(gate_up, t);
    const Row ups = row_of(gate_up, t, dy.cols);
    const Row dgates = row_of(dgate_up, t);
    const Row dups = row_of(dgate_up, t, dy.cols);
    const Row douts = row_of(dy, t);
    for_each_part(dy.cols, [&](Part part) LOCKSTEP_LAMBDA {
      const Floats gate = load(gates, part);
      const Floats dout = load(douts, part);
      const Floats open = sigmoid(gate);
      const Floats silu = hn::Mul(gate, open);
      const Floats slope = hn::MulAdd(silu, hn::Sub(splat(1), open), open);
      store(hn::Mul(hn::Mul(dout, load(ups, part)), slope), dgates, part);
      store(hn::Mul(dout, silu), dups, part);
    });
  }
}

// Lanes past the row's end count as impossible ids.
HWY_INLINE Floats load_logits(Row logits, Part part) {
  if (part.count == kLanes) return load(logits, part);
  return hn::IfThenElse(hn::FirstN(kFloat, part.count), load(logits, part),
                        splat(-std::numeric_limits<float>::infinity()));
}

// The target's column, or -1 if it lies outside the chunk's ids.
int64_t target_column(const LogitChunk& chunk, int64_t row) {
  const int64_t column = chunk.targets.as<int32_t>()[row] - chunk.first_id;
  return column >= 0 && column < chunk.logits.cols ? column : -1;
}

// The largest logit, and the sum of exp(logit - largest). Going by blocks reads memory only once,
// and keeps small terms from vanishing against the sum of a large vocabulary.
std::pair<float, float> largest_and_sum(Row logits, int64_t count) {
  constexpr int64_t kBlock = 64 * kLanes;
  const int64_t size = size_of(logits.dtype);
  float largest = std::numeric_limits<float>::lowest();
  double total = 0;
  for (int64_t first = 0; first < count; first += kBlock) {
    const Row block = {logits.data + first * size, logits.dtype};
    const int64_t length = std::min(kBlock, count - first);
    Floats peaks = splat(largest);
    for_each_part(length, [&](Part part) LOCKSTEP_LAMBDA {
      peaks = hn::Max(peaks, load_logits(block, part));
    });
    const float peak = hn::GetLane(hn::MaxOfLanes(kFloat, peaks));
    if (peak != largest) total *= std::exp(largest - peak);
    largest = peak;
    Floats sum = splat(0);
    for_each_part(length, [&](Part part) LOCKSTEP_LAMBDA {
      __builtin_prefetch(block.data + (part.first + 2 * kBlock) * size);
      sum = hn::Add(sum, exponential(hn::Sub(load_logits(block, part), splat(peak))));
    });
    total += sum_of_lanes(sum);
  }
  return {largest, static_cast<float>(total)};
}

void logit_statistics(const LogitChunk& chunk, Range rows) {
  for (int64_t t = rows.first; t < rows.end; ++t) {
    float* statistics = chunk.statistics.as<float>() + t * chunk.statistics.stride;
    std::fill_n(statistics, 3, 0.0F);
    if (chunk.targets.as<int32_t>()[t] == kNoTarget) continue;
    const Row logits = row_of(chunk.logits, t);
    std::tie(statistics[0], statistics[1]) = largest_and_sum(logits, chunk.logits.cols);
    const int64_t column = target_column(chunk, t);
    if (column >= 0) statistics[2] = hn::GetLane(load(logits, {column, 1}));
  }
}

void cross_entropy(const LogitChunk& chunk, float gradient_scale, const View& losses, Range rows) {
  for (int64_t t = rows.first; t < rows.end; ++t) {
    const float* statistics = chunk.statistics.as<float>() + t * chunk.statistics.stride;
    const bool has_target = chunk.targets.as<int32_t>()[t] != kNoTarget;
    losses.as<float>()[t] =
        has_target ? std::log(statistics[1]) + (statistics[0] - statistics[2]) : 0;
    if (gradient_scale == 0) continue;
    const Row logits = row_of(chunk.logits, t);
    if (!has_target) {
      std::memset(logits.data, 0, chunk.logits.cols * size_of(logits.dtype));
      continue;
    }
    const Floats largest = splat(statistics[0]);
    const Floats share = splat(gradient_scale / statistics[1]);
    for_each_part(chunk.logits.cols, [&](Part part) LOCKSTEP_LAMBDA {
      store(hn::Mul(exponential(hn::Sub(load(logits, part), largest)), share), logits, part);
    });
    const int64_t column = target_column(chunk, t);
    const float probability = std::exp(statistics[2] - statistics[0]) / statistics[1];
    if (column >= 0) store(splat(gradient_scale * (probability - 1)), logits, {column, 1});
  }
}

void head_dots(const View& a, const View& b, const View& dots, Range rows) {
  const int64_t size = a.cols / dots.cols;
  for (int64_t t = rows.first; t < rows.end; ++t) {
    for (int64_t head = 0; head < dots.cols; ++head) {
      dots.as<float>()[t * dots.stride + head] =
          dot(row_of(a, t, head * size), row_of(b, t, head * size), size);
    }
  }
}

constexpr LayerKernels kTable = {residual,       rms_norm_forward, rms_norm_backward, rope,
                                 swiglu_forward, swiglu_backward,  logit_statistics,  cross_entropy,
                                 head_dots};

}  // namespace
}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

const LayerKernels& layer_kernels(InstructionSet set) {
  return LOCKSTEP_CHOOSE_TABLE(LayerKernels, set);
}

}  // namespace lockstep::cpu
#endif
