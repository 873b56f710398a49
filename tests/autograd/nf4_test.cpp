#include <gtest/gtest.h>

#include <bit>
#include <cmath>

#include "autograd/nf4_products.h"
#include "kernels/cpu/cpu_backend.h"
#include "selfcheck/tensors.h"

namespace lockstep {
namespace {

// tests/parity/nf4.py checks that bitsandbytes gives these values this digest.
TEST(Nf4, CodesAndScalesAreThoseOfBitsandbytes) {
  std::vector<float> values(1 << 18);
  for (int64_t i = kNf4BlockSize; i < std::ssize(values); ++i) {
    values[i] = static_cast<float>(i * i % 100'003 - 50'001) / 7;
  }
  // Each boundary between two levels, and its neighbours, in a block whose scale is 1.
  for (size_t code = 1; code < kNf4Codes; ++code) {
    const float middle = (kNf4Levels[code - 1] + kNf4Levels[code]) / 2;
    values[3 * code] = std::nextafter(middle, -1.0F);
    values[3 * code + 1] = middle;
    values[3 * code + 2] = std::nextafter(middle, 1.0F);
  }
  values[0] = -1;
  values.resize(values.size() + kNf4BlockSize);
  std::vector<Nf4Block> blocks(values.size() / kNf4BlockSize);
  const auto digest = [&] {
    quantize(values, blocks);
    uint32_t sum = 0;
    for (const Nf4Block& block : blocks) {
      sum = sum * 257 + std::bit_cast<uint32_t>(block.scale);
      for (const uint8_t pair : block.codes) sum = sum * 257 + pair;
    }
    return sum;
  };
  const uint32_t first = digest();
  EXPECT_EQ(first, 2940756739U);
  dequantize(blocks, values);
  EXPECT_EQ(digest(), first);
}

class Nf4Product : public testing::Test {
 protected:
  static constexpr int64_t kRows = 1100;
  static constexpr int64_t kCols = 1024;

  Nf4Product() {
    quantize(values_, blocks_);
    dequantize(blocks_, values_);
  }

  std::unique_ptr<Backend> backend_ = make_cpu_backend(2);
  TapeContext context_{*backend_};
  Tape tape_{context_, Keep::nothing};
  std::vector<float> values_ = random_floats(1, kRows* kCols);
  std::vector<Nf4Block> blocks_ = std::vector<Nf4Block>(kRows * kCols / kNf4BlockSize);
  Nf4Matrix held_{blocks_.data(), 0, kRows, kCols, kCols};
};

TEST_F(Nf4Product, TilesGiveThePlainProduct) {
  const Tensor wide = make_tensor(*backend_, DType::fp32, kRows, kCols, values_);
  const Tensor offsets = make_ints(*backend_, std::vector<int32_t>{0, 2, 2, 3, 5});
  for (const bool forward : {true, false}) {
    for (const int64_t groups : {1, 4}) {
      const int64_t rows = kRows / groups;
      const Tensor a = random_tensor(*backend_, DType::fp32, 5, forward ? kCols : rows, 2);
      const Tensor out = random_tensor(*backend_, DType::fp32, 5, forward ? rows : kCols, 3);
      const Tensor expected = random_tensor(*backend_, DType::fp32, 5, out.cols, 4);
      const Tensor bias = random_tensor(*backend_, DType::fp32, 1, out.cols, 5);
      Matmul product{.a = a, .transpose_b = forward, .out = out};
      Matmul plain{.a = a, .b = wide.row_range(0, rows), .transpose_b = forward, .out = expected};
      if (groups == 1) {
        product.bias = plain.bias = bias;
        matmul_nf4(tape_, product, held_);
        backend_->kernels().matmul(plain);
      } else {
        grouped_matmul_nf4(tape_, product, held_.row_range(0, rows), offsets, rows * kCols);
        backend_->kernels().grouped_matmul(plain, offsets, rows * kCols);
      }
      EXPECT_EQ(read_floats(*backend_, out), read_floats(*backend_, expected)) << forward << groups;
    }
  }
}

TEST_F(Nf4Product, ADecodedRowHasTheSameBitsInAnyBatch) {
  context_.decodes = true;
  const Tensor x = random_tensor(*backend_, DType::fp32, 7, kCols, 2);
  const Tensor together = random_tensor(*backend_, DType::fp32, 7, kRows, 3);
  const Tensor alone = random_tensor(*backend_, DType::fp32, 7, kRows, 4);
  matmul_nf4(tape_, {.a = x, .transpose_b = true, .out = together}, held_);
  for (int64_t row = 0; row < x.rows; ++row) {
    matmul_nf4(tape_,
               {.a = x.row_range(row, 1), .transpose_b = true, .out = alone.row_range(row, 1)},
               held_);
  }
  EXPECT_EQ(read_floats(*backend_, together), read_floats(*backend_, alone));
}

}  // namespace
}  // namespace lockstep
