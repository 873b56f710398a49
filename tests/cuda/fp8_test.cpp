// FP8 on an emulated Ada card, the first that has it.
#include <cmath>

#include "kernels/tunable_kernels.h"
#include "selfcheck/cases/fp8_cases.h"
#include "tests/cuda/emulated_gpu.h"

namespace lockstep {
namespace {

class Fp8OnAda : public EmulatedGpu {
 protected:
  Fp8OnAda() {
    settings_.capability = 89;
    ada_ = make_cuda_backend(find_gpu(0));
  }

  Tensor zeros(DType dtype, int64_t rows, int64_t cols) {
    return ada_->allocator().zeros(dtype, rows, cols);
  }
  Matmul product(DType a, DType b, int64_t cols, int64_t depth) {
    held_ = {zeros(a, 16, depth), zeros(b, cols, depth), zeros(DType::bf16, 16, cols),
             zeros(DType::fp32, 1, 8)};
    const View scale = held_[3].col_range(0, 1);
    return {held_[0], false, held_[1], true, held_[2], Write::overwrite, {}, scale, scale};
  }
  auto multiplying(const Matmul& args) {
    return [this, args] { ada_->kernels().matmul(args); };
  }

  std::unique_ptr<Backend> ada_;
  std::vector<Tensor> held_;
};

TEST_F(Fp8OnAda, KernelsMatchTheReference) {
  for (const KernelFamily& family : fp8_families()) {
    for (const KernelCase& each : family.cases) {
      const TrialOutcome outcome = each.run(*ada_, {DType::bf16, 1});
      EXPECT_LE(outcome.error, 1) << each.name << ": " << outcome.worst;
    }
    const TrialOutcome poisoned = family.cases.front().run(*ada_, {DType::bf16, 0, 0, NAN});
    EXPECT_LE(poisoned.error, 1) << poisoned.worst;
  }
}

TEST_F(Fp8OnAda, TheLibraryRefusesWhatItsManualRulesOut) {
  using enum DType;
  const auto refused = fails_with("cuBLASLt");
  EXPECT_NO_THROW(multiplying(product(e5m2, e4m3, 16, 16))());
  EXPECT_THAT(multiplying(product(e5m2, e5m2, 16, 16)), refused);
  EXPECT_THAT(multiplying(product(e4m3, bf16, 16, 16)), refused);
  EXPECT_THAT(multiplying(product(e4m3, e4m3, 16, 24)), refused);
  EXPECT_THAT(multiplying(product(e4m3, e4m3, 12, 16)), refused);

  Matmul args = product(e4m3, e4m3, 16, 16);
  args.transpose_b = false;
  EXPECT_THAT(multiplying(args), refused);
  args.transpose_b = true;
  args.a.rows = args.out.rows = 12;
  EXPECT_THAT(multiplying(args), refused);
  for (const View& scale : {View{}, View{held_[3].col_range(1, 1)}}) {
    args.a.rows = args.out.rows = 16;
    args.a_scale = scale;
    EXPECT_THAT(multiplying(args), refused);
  }

  settings_.capability = 86;
  EXPECT_THAT(multiplying(product(e4m3, e4m3, 16, 16)), refused);
  EXPECT_FALSE(runs_fp8(*make_cuda_backend(find_gpu(0))));
}

TEST_F(Fp8OnAda, EachOfTheThreeProductsTakesItsMeasuredAlgorithm) {
  settings_.cublas = "varied";
  ada_ = make_cuda_backend(find_gpu(0));  // with the modelled clock from its start
  const auto seconds_of = [&](const Matmul& args) {
    const Stamp begin = ada_->device().stamp();
    ada_->kernels().matmul(args);
    const Stamp end = ada_->device().stamp();
    ada_->device().record(Stream::compute)->block_host();
    return end().value() - begin().value();
  };
  // 16 tokens, from 32 features to 48.
  const Tensor dy = zeros(DType::e5m2, 48, 16), x = zeros(DType::e4m3, 32, 16);
  const Tensor dw = zeros(DType::fp32, 48, 32);
  const Tensor scale = zeros(DType::fp32, 1, 1);
  const auto all_three = [&] {
    std::vector seconds = {seconds_of(product(DType::e4m3, DType::e4m3, 48, 32)),
                           seconds_of(product(DType::e5m2, DType::e4m3, 32, 48))};
    seconds.push_back(seconds_of({dy, false, x, true, dw, Write::overwrite, {}, scale, scale}));
    return seconds;
  };
  const std::vector<double> plain = all_three();
  dynamic_cast<TunableKernels&>(ada_->kernels())
      .tune({.dtype = DType::bf16,
             .tokens = 16,
             .projections = {{.inputs = 32, .outputs = 48, .fp8 = true}},
             .head = {16, 16}},
            {}, 5, [] {});
  const std::vector<double> tuned = all_three();
  for (size_t i = 0; i < plain.size(); ++i) EXPECT_LT(tuned[i], 0.9 * plain[i]) << i;
}

}  // namespace
}  // namespace lockstep
