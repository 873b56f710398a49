#include "autograd/fp8_ops.h"

#include <gtest/gtest.h>

#include <cmath>
#include <utility>
#include <vector>

#include "autograd/ops.h"
#include "autograd/recompute.h"
#include "core/half.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/fp8_scale.h"
#include "selfcheck/reference.h"
#include "selfcheck/tensors.h"

namespace lockstep {
namespace {

using reference::Matrix;

class Fp8Ops : public ::testing::Test {
 protected:
  static constexpr int64_t kRows = 21;
  static constexpr int64_t kSize = 8192;

  struct Results {
    std::vector<float> y;
    std::vector<float> dx;
    std::vector<float> dweights;
    bool operator==(const Results&) const = default;
  };

  Fp8Ops() { buffer_.attach_values(random_tensor(*backend_, DType::bf16, 1, kSize, 1, 0.3F)); }

  Weight weight(int64_t rows, int64_t cols) {
    used_ += rows * cols;
    return {buffer_, used_ - rows * cols, rows, cols};
  }

  Results run(const Function& function) {
    buffer_.attach_gradients(random_tensor(*backend_, DType::fp32, 1, kSize, 4), Write::overwrite);
    Tape tape(context_, Keep::everything);
    Results results{read_floats(*backend_, tape.forward(function, x_))};
    results.dx = read_floats(*backend_, tape.backward(dy_));
    results.dweights = read_floats(*backend_, buffer_.detach_gradients(used_).flat_range(0, used_));
    return results;
  }

  // What the products see of a matrix.
  Matrix in_fp8(DType format, const View& wide) {
    const std::vector<float> values = read_floats(*backend_, wide);
    float largest = 0;
    for (const float value : values) largest = std::max(largest, std::fabs(value));
    const float scale = fp8_scale(format, largest);
    Matrix rounded{wide.rows, wide.cols};
    for (size_t i = 0; i < values.size(); ++i) {
      rounded.values[i] = scale * rounded_to(format, values[i] / scale);
    }
    return rounded;
  }

  template <typename Values>
  static double distance(const std::vector<float>& found, const Values& expected) {
    double error = 0;
    double size = 0;
    for (size_t i = 0; i < expected.size(); ++i) {
      error += std::pow(found.at(i) - expected[i], 2);
      size += std::pow(expected[i], 2);
    }
    return std::sqrt(error / size);
  }

  std::unique_ptr<Backend> backend_ = make_cpu_backend(1);
  TapeContext context_{*backend_, kRows + 2};
  Fp8Context fp8_{.keeps_weights = true};
  Tensor x_ = random_tensor(*backend_, DType::bf16, kRows, 32, 2, 900);
  Tensor dy_ = random_tensor(*backend_, DType::bf16, kRows, 48, 3, 1e-7F);
  WeightBuffer buffer_;
  int64_t used_ = 0;
};

TEST_F(Fp8Ops, TheThreeProductsAreThoseOfTheRoundedOperands) {
  using reference::product;
  using reference::transposed;
  Fp8Projection projection(fp8_, weight(48, 32), false, false);
  // The second round has other weights, whose old casts must not serve.
  for (const float deviation : {0.3F, 50.0F}) {
    buffer_.attach_values(random_tensor(*backend_, DType::bf16, 1, kSize, 1, deviation));
    ++fp8_.weights_version;
    const Results found = run([&](Tape& t, const Var& x) { return fp8_linear(t, x, projection); });
    const Matrix x = in_fp8(DType::e4m3, x_);
    const Matrix w = in_fp8(DType::e4m3, projection.weight().value());
    const Matrix dy = in_fp8(DType::e5m2, dy_);
    EXPECT_LT(distance(found.y, product(x, transposed(w)).values), 0x1p-8);
    EXPECT_LT(distance(found.dx, product(dy, w).values), 0x1p-8);
    EXPECT_LT(distance(found.dweights, product(transposed(dy), x).values), 1e-6);
  }
}

TEST_F(Fp8Ops, BiasesAndAdaptersStayInBf16) {
  x_ = random_tensor(*backend_, DType::bf16, kRows, 32, 2);
  const Weight bias = weight(1, 48);
  const Adapters adapters{.down = weight(4, 32), .ups = {{weight(16, 4), 32}}, .scale = 2};
  const int64_t wide = used_;
  Fp8Projection projection(fp8_, weight(48, 32), false, false);
  const Results found = run([&](Tape& t, const Var& x) {
    return adapted(t, x, fp8_linear(t, x, projection, bias), adapters);
  });
  Results expected =
      run([&](Tape& t, const Var& x) { return linear(t, x, projection.weight(), bias, adapters); });
  // e5m2 has two bits of mantissa.
  EXPECT_LT(distance(found.y, expected.y), 0.05);
  EXPECT_LT(distance(found.dx, expected.dx), 0.1);
  expected.dweights.resize(wide);
  EXPECT_LT(distance(found.dweights, expected.dweights), 1e-6);
}

TEST_F(Fp8Ops, FusionRecomputationAndKeptWeightsChangeNoBit) {
  const Weight gain = weight(1, 32);
  Fp8Projection up(fp8_, weight(96, 32), false, false);
  Fp8Projection down(fp8_, weight(48, 48), false, false);
  const Function fused = [&](Tape& t, const Var& x) {
    return fp8_swiglu_mlp(t, norm(t, x, {gain, 1e-5F}), up, down);
  };
  const Function apart = [&](Tape& t, const Var& x) {
    return fp8_linear(t, swiglu(t, fp8_linear(t, norm(t, x, {gain, 1e-5F}), up)), down);
  };
  const Results expected = run(apart);
  for (const Function& function :
       {fused, recomputed(fused), selectively_recomputed(fused), selectively_recomputed(apart)}) {
    EXPECT_TRUE(run(function) == expected);
    fp8_.keeps_weights = !fp8_.keeps_weights;
    ++fp8_.weights_version;
  }
}

// Alone, this rank's part would get a scale under which its values do not underflow.
TEST_F(Fp8Ops, APartOfASplitMatrixTakesTheWholeOnesScale) {
  fp8_.ranks = 2;
  fp8_.all_gather = [](const Tensor& by_rank) { by_rank.as<float>()[1] = 0x1p20F; };
  Fp8Projection projection(fp8_, weight(48, 32), false, true);
  const Results found = run([&](Tape& t, const Var& x) { return fp8_linear(t, x, projection); });
  EXPECT_EQ(found.y, std::vector<float>(found.y.size()));
  EXPECT_EQ(found.dweights, std::vector<float>(found.dweights.size()));
}

}  // namespace
}  // namespace lockstep
