#include "kernels/cuda/product_trial.h"

#include <cmath>

#include "kernels/cuda/noise.h"

namespace lockstep::cuda {
namespace {

// Results are about 1 in size. An epilogue leaves out a rounding, and tensor cores cut their sums
// short, more in a longer sum.
float agreement_tolerance(DType inputs, DType result) {
  if (result == DType::bf16 || is_fp8(inputs)) return 0x1p-6F;
  if (result == DType::fp16) return 0x1p-8F;
  return inputs == DType::fp32 ? 0x1p-13F : 0x1p-10F;
}

}  // namespace

ProductTrial::ProductTrial(const std::shared_ptr<Device>& device, const LaunchContext& context,
                           Kernels& kernels, const ProductKind& kind)
    : device_(*device),
      context_(context),
      kernels_(kernels),
      kind_(kind),
      allocator_(device),
      product_(kind.example()) {
  for (View* input : {&product_.a, &product_.b, &product_.bias}) *input = room_for(*input);
  // Zeros would draw less power, and so run at a higher clock than a step does.
  const int64_t depth = product_.transpose_a ? product_.a.rows : product_.a.cols;
  product_.a_scale = fill_operand(product_.a, 1, 1 / std::sqrt(static_cast<float>(depth)));
  product_.b_scale = fill_operand(product_.b, 2, 1);
  fill_noise(context, product_.bias, 3, 1);
  latest_ = make_results();
  run_afresh(latest_);
}

int64_t ProductTrial::bytes_for(const ProductKind& kind) {
  const Matmul product = kind.example();
  const int64_t results = kind.epilogue == Epilogue::none ? 2 : 4;
  const int64_t copies = is_fp8(kind.dtype) ? 3 : 1;  // FP8 is cast from bf16
  return copies * (product.a.bytes() + product.b.bytes()) + results * product.out.bytes();
}

void ProductTrial::run(int64_t tokens) { run_into(latest_, tokens); }

void ProductTrial::keep_results() {
  kept_ = make_results();
  run_afresh(kept_);
}

bool ProductTrial::agrees_with_kept() {
  run_afresh(latest_);
  const Tensor count = allocator_.zeros(DType::int32, 1, 1);
  const float tolerance = agreement_tolerance(kind_.dtype, kept_.out.dtype);
  count_differences(context_, kept_.out, latest_.out, tolerance, count);
  count_differences(context_, kept_.operand, latest_.operand, tolerance, count);
  int32_t differences = 0;
  download_now(device_, count, &differences);
  return differences == 0;
}

View ProductTrial::room_for(View shape) {
  if (shape.size() == 0) return {};
  shape.data = held_.emplace_back(allocator_.empty(shape.dtype, shape.rows, shape.stride)).data;
  return shape;
}

View ProductTrial::fill_operand(const View& operand, uint64_t key, float deviation) {
  if (!is_fp8(operand.dtype)) {
    fill_noise(context_, operand, key, deviation);
    return {};
  }
  const View wide = room_for({nullptr, DType::bf16, operand.rows, operand.cols, operand.cols});
  const View scale = room_for({nullptr, DType::fp32, 1, 1, 1});
  fill_noise(context_, wide, key, deviation);
  kernels_.cast_fp8({.x = wide, .format = operand.dtype, .values = operand, .scale = scale});
  return scale;
}

ProductTrial::Results ProductTrial::make_results() {
  const View bias_gradient{nullptr, DType::fp32, 1, kind_.outputs, kind_.outputs};
  const View operand = kind_.epilogue == Epilogue::none            ? View{}
                       : kind_.epilogue == Epilogue::bias_gradient ? bias_gradient
                                                                   : product_.out;
  return {room_for(product_.out), room_for(operand)};
}

// The noise is what a gradient is added to, and shows where nothing was written.
void ProductTrial::run_afresh(const Results& results) {
  fill_noise(context_, results.out, 4, 1);
  fill_noise(context_, results.operand, 5, 1);
  run_into(results, kind_.tokens);
}

void ProductTrial::run_into(const Results& results, int64_t tokens) {
  Matmul product = product_;
  product.out = results.out;
  if (tokens != kind_.tokens) {
    product.a.rows = (product.transpose_a ? product.b : product.out).rows = tokens;
  }
  switch (kind_.epilogue) {
    case Epilogue::none:
      return kernels_.matmul(product);
    case Epilogue::gelu:
      return kernels_.matmul_gelu(product, GeluForm::tanh, results.operand);
    case Epilogue::gelu_gradient:
      return kernels_.matmul_gelu_backward(product, GeluForm::tanh, results.operand);
    case Epilogue::bias_gradient:
      return kernels_.matmul_bias_gradient(product, results.operand, Write::accumulate);
  }
}

}  // namespace lockstep::cuda
