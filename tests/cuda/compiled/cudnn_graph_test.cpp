#include <gmock/gmock.h>

#include "core/error.h"
#include "kernels/cuda/cudnn.h"

namespace lockstep::cuda {
namespace {

PackedLayout fused_qkv(int capability, DType dtype, int64_t heads, int64_t kv_heads, int64_t size,
                       int64_t window = 0) {
  const int64_t stride = (heads + 2 * kv_heads) * size;
  return {{dtype, heads, kv_heads, size, stride, stride, stride, 0.125, window},
          capability,
          16,
          1024,
          8192};
}

TEST(CudnnGraph, PassesTheFrontendsValidation) {
  for (const Pass pass : {Pass::forward, Pass::backward}) {
    for (const int capability : {80, 90}) {
      for (const DType dtype : {DType::bf16, DType::fp16}) {
        EXPECT_NO_THROW(validate_cudnn_graph(fused_qkv(capability, dtype, 12, 12, 64), pass));
        EXPECT_NO_THROW(validate_cudnn_graph(fused_qkv(capability, dtype, 12, 2, 128), pass));
        EXPECT_NO_THROW(validate_cudnn_graph(fused_qkv(capability, dtype, 32, 8, 128, 512), pass));
      }
    }
    EXPECT_NO_THROW(validate_cudnn_graph(fused_qkv(90, DType::bf16, 8, 1, 256), pass));
  }
}

TEST(CudnnGraph, TheValidationKnowsTheCardAndTheShape) {
  const auto expect_refusal = [](const PackedLayout& layout, Pass pass, const char* words) {
    EXPECT_THAT([&] { validate_cudnn_graph(layout, pass); },
                testing::ThrowsMessage<Error>(testing::HasSubstr(words)));
  };
  expect_refusal(fused_qkv(80, DType::bf16, 8, 1, 256), Pass::backward,
                 "less than or equal to 128");
  expect_refusal(fused_qkv(90, DType::bf16, 8, 3, 64), Pass::forward, "must be a factor");
}

}  // namespace
}  // namespace lockstep::cuda
