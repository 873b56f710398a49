#include "core/integers.h"
#include "selfcheck/workloads.h"

namespace lockstep {
namespace {

Fp8Cast fp8_cast_of(Arrays& a, Fp8Source source, DType format, const View& x, const View& dy = {}) {
  Fp8Cast args{.source = source, .x = x, .dy = dy, .format = format};
  args.values = a.zeros(format, x.rows, args.cols());
  args.transposed = a.zeros(format, args.cols(), round_up(x.rows, kFp8Multiple));
  args.scale = a.zeros(DType::fp32, 1, 1);
  args.guess = a.zeros(DType::fp32, 1, 1);
  return args;
}

// From the second run on, the guess is right.
Workload fp8_cast_workload(const char* name, Fp8Source source) {
  return {name, [source](Arrays& a, const LayerSizes& s) {
            const bool backward = source == Fp8Source::swiglu_gradient;
            const Fp8Cast args = fp8_cast_of(
                a, source, backward ? DType::e5m2 : DType::e4m3,
                a.input(s.tokens(), source == Fp8Source::plain ? s.hidden() : 2 * s.mlp),
                backward ? a.input(s.tokens(), s.mlp) : View{});
            return moving({args.x, args.dy, args.values, args.transposed},
                          [&a, args] { a.kernels().cast_fp8(args); }, {});
          }};
}

Call fp8_product(Arrays& a, DType format, int64_t depth, const View& out) {
  const Fp8Cast left = fp8_cast_of(a, Fp8Source::plain, format, a.input(out.rows, depth));
  const Fp8Cast right = fp8_cast_of(a, Fp8Source::plain, DType::e4m3, a.input(out.cols, depth));
  a.kernels().cast_fp8(left);
  a.kernels().cast_fp8(right);
  const Matmul args{.a = left.values,
                    .b = right.values,
                    .transpose_b = true,
                    .out = out,
                    .write = out.dtype == DType::fp32 ? Write::accumulate : Write::overwrite,
                    .a_scale = left.scale,
                    .b_scale = right.scale};
  return {[&a, args] { a.kernels().matmul(args); }, RateUnit::flops, 2 * out.size() * depth};
}

}  // namespace

// The products are those of an MLP's down projection, as in the other types.
std::vector<Workload> fp8_workloads() {
  return {{"FP8 matmul forward",
           [](Arrays& a, const LayerSizes& s) {
             return fp8_product(a, DType::e4m3, s.mlp, a.zeros(s.tokens(), s.hidden()));
           }},
          {"FP8 matmul input gradient",
           [](Arrays& a, const LayerSizes& s) {
             return fp8_product(a, DType::e5m2, s.hidden(), a.zeros(s.tokens(), s.mlp));
           }},
          {"FP8 matmul weight gradient",
           [](Arrays& a, const LayerSizes& s) {
             return fp8_product(a, DType::e5m2, round_up(s.tokens(), kFp8Multiple),
                                a.wide_input(s.hidden(), s.mlp));
           }},
          fp8_cast_workload("FP8 cast", Fp8Source::plain),
          fp8_cast_workload("FP8 swiglu forward", Fp8Source::swiglu),
          fp8_cast_workload("FP8 swiglu backward", Fp8Source::swiglu_gradient)};
}

}  // namespace lockstep
