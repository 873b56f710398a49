#pragma once

#include <memory>

#include "core/error.h"
#include "kernels/cpu/cpu_backend.h"

namespace lockstep::testing {

// The CPU's kernels with three faults: RoPE turns the wrong way, SwiGLU leaves out every row from
// the 41st, which no small case has, and AdamW throws in fp16.
class WrongKernels final : public Kernels {
 public:
  void rope(const Rope& a) override { right_.rope({a.x, a.positions, a.table, !a.inverse}); }
  void swiglu_forward(const View& gate_up, const View& y) override {
    const int64_t rows = y.rows > 40 ? 40 : y.rows;
    right_.swiglu_forward(gate_up.row_range(0, rows), y.row_range(0, rows));
  }
  void adamw(const AdamWViews& views, const AdamWStep& step) override {
    require(views.working.dtype != DType::fp16, "an illegal instruction");
    right_.adamw(views, step);
  }

  void matmul(const Matmul& a) override { right_.matmul(a); }
  void embedding_forward(const View& a, const View& b, const View& c) override {
    right_.embedding_forward(a, b, c);
  }
  void embedding_backward(const View& a, const View& b, const View& c, const View& d) override {
    right_.embedding_backward(a, b, c, d);
  }
  void residual(const Residual& a, const View& b) override { right_.residual(a, b); }
  void rms_norm_forward(const View& a, const RmsNorm& b) override { right_.rms_norm_forward(a, b); }
  void residual_rms_norm(const Residual& a, const View& b, const RmsNorm& c) override {
    right_.residual_rms_norm(a, b, c);
  }
  void rms_norm_backward(const RmsNormBackward& a) override { right_.rms_norm_backward(a); }
  void attention_forward(const Attention& a) override { right_.attention_forward(a); }
  void attention_backward(const Attention& a, const AttentionGradients& b) override {
    right_.attention_backward(a, b);
  }
  void swiglu_backward(const View& a, const View& b, const View& c) override {
    right_.swiglu_backward(a, b, c);
  }
  void logit_statistics(const LogitChunk& a) override { right_.logit_statistics(a); }
  void cross_entropy(const LogitChunk& a, float b, const View& c) override {
    right_.cross_entropy(a, b, c);
  }
  void cast(const View& a, const View& b) override { right_.cast(a, b); }
  void sum_rows(const View& a, const View& b, Write c) override { right_.sum_rows(a, b, c); }
  void exact_sum(const View& a, const View& b) override { right_.exact_sum(a, b); }
  void exact_sum_squares(const View& a, const View& b) override { right_.exact_sum_squares(a, b); }
  bool is_native(DType a) const override { return right_.is_native(a); }
  PeakRate peak_rate(DType a) override { return right_.peak_rate(a); }
  int64_t logit_chunk_rows(int64_t a, DType b) const override {
    return right_.logit_chunk_rows(a, b);
  }

 private:
  std::unique_ptr<Backend> cpu_ = make_cpu_backend(1);
  Kernels& right_ = cpu_->kernels();
};

}  // namespace lockstep::testing
