#include "selfcheck/cases/fp8_cases.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/fp8.h"
#include "core/half.h"
#include "core/integers.h"
#include "selfcheck/tensors.h"

namespace lockstep {
namespace {

struct Fp8CastShape {
  int64_t rows = 0;
  int64_t cols = 0;  // of the result
  Fp8Source source = Fp8Source::plain;
  DType format = DType::e4m3;
  float deviation = 1;
  bool values = true;
  bool transposed = true;
  float other_scale = 0;
};

// Aligned, unlike the trial's arrays.
Tensor fp8_scalar(Trial& trial, float value) {
  return make_tensor(trial.backend(), DType::fp32, 1, 1, std::vector{value});
}

// By search, and so apart from fp8_scale().
double expected_fp8_scale(const reference::Matrix& wide, DType format, double other_scale) {
  double scale = 0x1p-60;
  for (const double value : wide.values) {
    if (!std::isfinite(value)) return std::numeric_limits<double>::quiet_NaN();
    while (std::fabs(value) / scale > fp8_format(format).largest) {
      scale *= format == DType::e4m3 ? 2 : 16;
    }
  }
  return std::max(scale, other_scale);
}

// Without a guess, with a wrong one and with the right one: each must give every code exactly.
void check_fp8_cast(Trial& trial, Fp8Cast args, const reference::Matrix& wide,
                    const Fp8CastShape& shape) {
  const double scale = expected_fp8_scale(wide, args.format, shape.other_scale);
  reference::Matrix expected = wide;
  for (double& value : expected.values) {
    value = rounded_to(args.format, static_cast<float>(value / scale));
  }
  reference::Matrix padded = expected;
  padded.rows = round_up(wide.rows, kFp8Multiple);
  padded.values.resize(padded.rows * padded.cols);

  const Tensor guess = fp8_scalar(trial, 3);
  if (shape.other_scale != 0) {
    args.other_scales = trial.place(DType::fp32, {1, 2, {0x1p-60, shape.other_scale}});
  }
  for (const View& given : {View{}, View{guess}, View{guess}}) {
    args.guess = given;
    args.scale = trial.output(DType::fp32, 1, 1);
    if (shape.values) args.values = trial.output(args.format, wide.rows, wide.cols);
    if (shape.transposed) args.transposed = trial.output(args.format, wide.cols, padded.rows);
    trial.kernels().cast_fp8(args);
    trial.expect("scale", args.scale, {1, 1, {scale}}, kExact);
    if (given) trial.expect("guess", given, {1, 1, {scale}}, kExact);
    if (shape.values)
      trial.expect("values", trial.read(args.values), DType::fp32, expected, kExact);
    if (!shape.transposed) continue;
    trial.expect("transposed", trial.read(args.transposed), DType::fp32,
                 reference::transposed(padded), {0, true});
  }
}

// The fused sources must give the bits of the kernels that they stand for.
KernelCase fp8_cast_case(const Fp8CastShape& shape) {
  const auto body = [shape](Trial& trial) {
    const bool gated = shape.source == Fp8Source::swiglu;
    Fp8Cast args{.source = shape.source, .format = shape.format};
    args.x = trial.input(DType::bf16, shape.rows, shape.cols * (gated ? 2 : 1), shape.deviation);
    View wide = args.x;
    if (shape.source != Fp8Source::plain) wide = trial.output(DType::bf16, shape.rows, shape.cols);
    if (gated) trial.kernels().swiglu_forward(args.x, wide);
    if (shape.source == Fp8Source::swiglu_gradient) {
      args.dy = trial.input(DType::bf16, shape.rows, shape.cols / 2, 1e-5F);
      trial.kernels().swiglu_backward(args.x, args.dy, wide);
    }
    check_fp8_cast(trial, args, trial.read(wide), shape);
  };
  constexpr const char* kSources[] = {"", " of SwiGLU", " of SwiGLU's gradient"};
  return {fmt::format("{}x{}{} to {}", shape.rows, shape.cols,
                      kSources[static_cast<int>(shape.source)], name_of(shape.format)),
          body};
}

// The format's largest value is among them, so the scale is 1.
KernelCase every_bf16_case(DType format) {
  const auto body = [format](Trial& trial) {
    reference::Matrix all{256, 256};
    for (size_t bits = 0; bits < all.values.size(); ++bits) {
      const float value = from_bf16(bits);
      if (std::fabs(value) <= fp8_format(format).largest) all.values[bits] = value;
    }
    check_fp8_cast(trial, {.x = trial.place(DType::bf16, all), .format = format}, all,
                   {.transposed = false});
  };
  return {fmt::format("every bf16 value to {}", name_of(format)), body};
}

KernelCase fp8_matmul_case(int64_t rows, int64_t cols, int64_t depth, DType format,
                           MatmulOutput output) {
  const auto body = [=](Trial& trial) {
    const Operand a = trial.input(format, rows, depth, 64);
    const Operand b = trial.input(DType::e4m3, cols, depth, 64);
    const Tensor a_scale = fp8_scalar(trial, 0x1p-4F);
    const Tensor b_scale = fp8_scalar(trial, 0x1p-8F);
    const bool adds = output == MatmulOutput::accumulated;
    const DType type = adds || output == MatmulOutput::wide ? DType::fp32 : DType::bf16;
    const Operand bias = output == MatmulOutput::biased ? trial.input(type, 1, cols) : Operand{};
    const Operand out =
        adds ? trial.input(type, rows, cols) : Operand{trial.output(type, rows, cols)};
    trial.kernels().matmul({.a = a,
                            .b = b,
                            .transpose_b = true,
                            .out = out,
                            .write = adds ? Write::accumulate : Write::overwrite,
                            .bias = bias,
                            .a_scale = a_scale,
                            .b_scale = b_scale});
    reference::Matrix product = reference::product(a.values, reference::transposed(b.values));
    for (double& value : product.values) value *= 0x1p-12;
    // Tensor cores keep about 14 bits of an FP8 product's sums, and cut each of its terms to them.
    const Tolerance tolerance =
        trial.backend().device().is_host() ? Tolerance{} : Tolerance{0x1p-9};
    trial.expect("out", out, sum(sum(product, bias.values), out.values), tolerance);
  };
  constexpr const char* kOutputs[] = {"", " + bias", " to fp32", "", " added"};
  return {fmt::format("{} by e4m3{}, {}x{} over {}", name_of(format),
                      kOutputs[static_cast<int>(output)], rows, cols, depth),
          body};
}

}  // namespace

bool runs_fp8(Backend& backend) {
  return backend.device().is_host() || backend.kernels().is_native(DType::e4m3);
}

std::vector<KernelFamily> fp8_families() {
  using enum Fp8Source;
  using enum MatmulOutput;
  constexpr DType kE4m3 = DType::e4m3;
  constexpr DType kE5m2 = DType::e5m2;
  return {{"cast_fp8",
           {fp8_cast_case({5, 32, swiglu_gradient, kE5m2}), fp8_cast_case({1, 16}),
            fp8_cast_case({131, 144, plain, kE5m2, 1e-6F}), fp8_cast_case({67, 144, swiglu}),
            fp8_cast_case({130, 288, swiglu_gradient, kE5m2, 3}),
            fp8_cast_case({.rows = 16, .cols = 48, .deviation = 1e30F, .values = false}),
            fp8_cast_case({.rows = 9, .cols = 16, .deviation = 0, .transposed = false}),
            fp8_cast_case({.rows = 7, .cols = 32, .values = false, .transposed = false}),
            fp8_cast_case({.rows = 32, .cols = 32, .other_scale = 4}), every_bf16_case(kE4m3),
            every_bf16_case(kE5m2)}},
          {"matmul_fp8",
           {fp8_matmul_case(24, 32, 48, kE4m3, biased), fp8_matmul_case(8, 16, 16, kE4m3, same),
            fp8_matmul_case(72, 48, 144, kE5m2, same), fp8_matmul_case(32, 16, 80, kE5m2, wide),
            fp8_matmul_case(48, 32, 256, kE5m2, accumulated)}}};
}

std::vector<KernelFamily> large_fp8_families() {
  using enum Fp8Source;
  return {{"cast_fp8",
           {fp8_cast_case({2027, 768}), fp8_cast_case({1100, 1120, swiglu}),
            fp8_cast_case({1100, 2240, swiglu_gradient, DType::e5m2})}},
          {"matmul_fp8",
           {fp8_matmul_case(1104, 768, 512, DType::e4m3, MatmulOutput::biased),
            fp8_matmul_case(1104, 512, 768, DType::e5m2, MatmulOutput::same),
            fp8_matmul_case(512, 768, 1104, DType::e5m2, MatmulOutput::accumulated)}}};
}

}  // namespace lockstep
