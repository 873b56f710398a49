#include "kernels/cpu/simd/layer_kernels.h"

#include <algorithm>
#include <cmath>

#include "core/random.h"
#include "kernels/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/layer_kernels.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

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

// Lanes past the part's count stay 0. A mean of 0 changes no bit.
HWY_INLINE Floats load_centred(Row row, Part part, float mean) {
  const Floats centred = hn::Sub(load(row, part), splat(mean));
  if (part.count == kLanes) return centred;
  return hn::IfThenElseZero(hn::FirstN(kFloat, part.count), centred);
}

float mean_of(Row row, int64_t count) {
  Floats sum = splat(0);
  for_each_part(count, [&](Part part) LOCKSTEP_LAMBDA { sum = hn::Add(sum, load(row, part)); });
  return sum_of_lanes(sum) / static_cast<float>(count);
}

HWY_INLINE Floats load_weight(Row weight, Part part, float offset) {
  return hn::Add(load(weight, part), splat(offset));
}

void rms_norm_forward(const View& x, const RmsNorm& norm, Range rows) {
  const int64_t size = norm.weight.cols;
  const int64_t heads = x.cols / size;
  const Row weight = row_of(norm.weight, 0);
  const float offset = norm.weight_offset;
  const Row bias = row_of(norm.bias, 0);
  for (int64_t index = rows.first * heads; index < rows.end * heads; ++index) {
    const Row in = row_of(x, index / heads, index % heads * size);
    const Row out = row_of(norm.y, index / heads, index % heads * size);
    const float mean = norm.mean ? mean_of(in, size) : 0;
    Floats squares = splat(0);
    for_each_part(size, [&](Part part) LOCKSTEP_LAMBDA {
      const Floats value = load_centred(in, part, mean);
      squares = hn::MulAdd(value, value, squares);
    });
    const float mean_square = sum_of_lanes(squares) / static_cast<float>(size);
    const float inverse_rms = 1 / std::sqrt(mean_square + norm.epsilon);
    norm.inverse_rms.as<float>()[index] = inverse_rms;
    if (norm.mean) norm.mean.as<float>()[index] = mean;
    for_each_part(size, [&](Part part) LOCKSTEP_LAMBDA {
      const Floats normalised = hn::Mul(load_centred(in, part, mean), splat(inverse_rms));
      const Floats y = hn::Mul(normalised, load_weight(weight, part, offset));
      store(bias ? hn::Add(y, load(bias, part)) : y, out, part);
    });
  }
}

// With n = (x - mean) * inverse_rms and dn = dy * weight: dx = inverse_rms * (dn - n * mean(dn *
// n)). LayerNorm also takes mean(dn) from dn.
void rms_norm_backward(const RmsNormBackward& args, const View& dweight, Range rows) {
  const int64_t size = args.weight.cols;
  const int64_t heads = args.x.cols / size;
  const Row weight = row_of(args.weight, 0);
  const float offset = args.weight_offset;
  const Row dweight_sum = float_row(dweight.as<float>());
  std::memset(dweight.data, 0, dweight.bytes());
  for (int64_t index = rows.first * heads; index < rows.end * heads; ++index) {
    const int64_t t = index / heads;
    const int64_t col = index % heads * size;
    const Row x = row_of(args.x, t, col);
    const Row dy = row_of(args.dy, t, col);
    const Row addend = row_of(args.dx_addend, t, col);
    const Row dx = row_of(args.dx, t, col);
    const Floats inverse_rms = splat(args.inverse_rms.as<float>()[index]);
    const float mean = args.mean ? args.mean.as<float>()[index] : 0;
    Floats sum = splat(0);
    for_each_part(size, [&](Part part) LOCKSTEP_LAMBDA {
      const Floats term =
          hn::Mul(load(dy, part), hn::Mul(load_centred(x, part, mean), inverse_rms));
      store(hn::Add(load(dweight_sum, part), term), dweight_sum, part);
      sum = hn::MulAdd(term, load_weight(weight, part, offset), sum);
    });
    const Floats projection = splat(sum_of_lanes(sum) / static_cast<float>(size));
    const Floats mean_dn = splat(args.mean ? dot(dy, weight, size) / static_cast<float>(size) : 0);
    for_each_part(size, [&](Part part) LOCKSTEP_LAMBDA {
      const Floats dn =
          hn::Sub(hn::Mul(load(dy, part), load_weight(weight, part, offset)), mean_dn);
      const Floats n = hn::Mul(load_centred(x, part, mean), inverse_rms);
      const Floats own = hn::Mul(hn::NegMulAdd(n, projection, dn), inverse_rms);
      store(addend ? hn::Add(own, load(addend, part)) : own, dx, part);
    });
  }
}

HWY_INLINE void rotate(Floats& a, Floats& b, Floats cosine, Floats sine) {
  const Floats turned = hn::NegMulAdd(b, sine, hn::Mul(a, cosine));
  b = hn::MulAdd(a, sine, hn::Mul(b, cosine));
  a = turned;
}

// `pairs` counts pairs of neighbours, which fill up to two vectors.
HWY_INLINE void rotate_neighbours(Row head, Part pairs, Floats cosine, Floats sine) {
  const Part front{2 * pairs.first, std::min(2 * pairs.count, kLanes)};
  const Part back{front.first + front.count, 2 * pairs.count - front.count};
  HWY_ALIGN float lanes[2 * kLanes];
  hn::Store(load(head, front), kFloat, lanes);
  hn::Store(load(head, back), kFloat, lanes + kLanes);
  Floats a;
  Floats b;
  hn::LoadInterleaved2(kFloat, lanes, a, b);
  rotate(a, b, cosine, sine);
  hn::StoreInterleaved2(a, b, kFloat, lanes);
  store(hn::Load(kFloat, lanes), head, front);
  store(hn::Load(kFloat, lanes + kLanes), head, back);
}

void rope(const Rope& args, Range rows) {
  const int64_t half = args.table.cols / 2;
  const int64_t head_size = args.head_size != 0 ? args.head_size : args.table.cols;
  const Floats direction = splat(args.inverse ? -1 : 1);
  for (int64_t t = rows.first; t < rows.end; ++t) {
    const int32_t position = args.positions.as<int32_t>()[t];
    const Row cosines = row_of(args.table, position);
    const Row sines = row_of(args.table, position, half);
    for (int64_t head = args.first_col; head < args.x.cols; head += head_size) {
      const Row low = row_of(args.x, t, head);
      const Row high = row_of(args.x, t, head + half);
      for_each_part(half, [&](Part part) LOCKSTEP_LAMBDA {
        const Floats cosine = load(cosines, part);
        const Floats sine = hn::Mul(load(sines, part), direction);
        if (args.interleaved) return rotate_neighbours(low, part, cosine, sine);
        Floats a = load(low, part);
        Floats b = load(high, part);
        rotate(a, b, cosine, sine);
        store(a, low, part);
        store(b, high, part);
      });
    }
  }
}

void copy_columns(const ColumnCopy& args, Range rows) {
  const int64_t width = args.width != 0 ? args.width : args.from.cols;
  const int64_t summed = args.to_step == 0 ? args.heads : 1;
  const Floats scale = splat(args.scale);
  for (int64_t t = rows.first; t < rows.end; ++t) {
    for (int64_t head = 0; head < args.heads; head += summed) {
      const Row from = row_of(args.from, t, head * args.from_step);
      const Row addend = row_of(args.addend, t, head * args.to_step);
      const Row to = row_of(args.to, t, head * args.to_step);
      for_each_part(width, [&](Part part) LOCKSTEP_LAMBDA {
        Floats sum = load(from, part);
        for (int64_t other = 1; other < summed; ++other) {
          sum = hn::Add(sum, load(from, {part.first + other * args.from_step, part.count}));
        }
        store(addend ? hn::MulAdd(sum, scale, load(addend, part)) : hn::Mul(sum, scale), to, part);
      });
    }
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

constexpr LayerKernels kTable = {residual, rms_norm_forward, rms_norm_backward,
                                 rope,     copy_columns,     head_dots};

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
