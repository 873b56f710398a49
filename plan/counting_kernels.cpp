#include "plan/counting_kernels.h"

#include <algorithm>

#include "kernels/logit_chunks.h"

namespace lockstep {
namespace {

template <typename... Views>
double bytes_of(const Views&... views) {
  return static_cast<double>((views.bytes() + ...));
}

// Of a forward pass over documents that are all as long as the longest.
double attention_flops(const Attention& args) {
  const auto length = static_cast<double>(args.documents.longest);
  const double reach =
      args.window > 0 ? std::min(length, static_cast<double>(args.window)) : length;
  const double keys_per_query = reach - reach * (reach - 1) / (2 * length);
  return 2 * keys_per_query * static_cast<double>(args.q.size() + args.out.size());
}

// A kernel takes as long as its arithmetic or its memory traffic, whichever is longer.
class CountingKernels final : public Kernels {
 public:
  CountingKernels(const Hardware& hardware, Work& work) : hardware_(hardware), work_(work) {}

  void matmul(const Matmul& args) override {
    const int64_t depth = args.transpose_a ? args.a.rows : args.a.cols;
    const double reread = args.write == Write::accumulate ? bytes_of(args.out) : 0;
    compute(2 * static_cast<double>(args.out.size()) * static_cast<double>(depth),
            hardware_.peak_flops(args.a.dtype) * hardware_.matmul_efficiency,
            bytes_of(args.a, args.b, args.out) + reread);
  }
  void attention_forward(const Attention& args) override { attend(args, 1); }
  // Five products, to the forward pass's two.
  void attention_backward(const Attention& args, const AttentionGradients&) override {
    attend(args, 2.5);
  }
  void paged_attention(const PagedAttention& args) override { pass(args.q, args.k, args.out); }

  void embedding_forward(const View&, const View&, const View& out, int64_t) override {
    pass(out, out);
  }
  void embedding_backward(const View& dout, const View&, const View&, const View&,
                          int64_t) override {
    pass(dout, dout);
  }
  void position_embedding_backward(const View& dout, const Documents&, const View&,
                                   int64_t) override {
    pass(dout, dout);
  }
  void copy_columns(const ColumnCopy& args) override { pass(args.from, args.to, args.addend); }
  void scatter_rows(const View& from, const View&, const View&) override { pass(from, from); }

  void residual(const Residual& terms, const View& sum) override {
    pass(terms.stream, terms.branch, sum);
  }
  void rms_norm_forward(const View& x, const RmsNorm& norm) override { pass(x, norm.y); }
  void residual_rms_norm(const Residual& terms, const View& sum, const RmsNorm& norm) override {
    pass(terms.stream, terms.branch, sum, norm.y);
  }
  void rms_norm_backward(const RmsNormBackward& args) override {
    pass(args.x, args.dy, args.dx_addend, args.dx);
  }
  void rope(const Rope& args) override { pass(args.x, args.x); }

  void swiglu_forward(const View& gate_up, const View& y) override { pass(gate_up, y); }
  void swiglu_backward(const View& gate_up, const View& dy, const View& dgate_up) override {
    pass(gate_up, dy, dgate_up);
  }
  void gelu_forward(const View& x, GeluForm, const View& y) override { pass(x, y); }
  void gelu_backward(const View& x, GeluForm, const View& dy, const View& dx) override {
    pass(x, dy, dx);
  }

  void logit_statistics(const LogitChunk& chunk) override { pass(chunk.logits); }
  void cross_entropy(const LogitChunk& chunk, float, const View&) override {
    pass(chunk.logits, chunk.logits);
  }
  void divergence_statistics(const DivergenceChunk& chunk) override {
    pass(chunk.student.logits, chunk.teacher);
  }
  void divergence_loss(const DivergenceChunk& chunk, const DivergenceLoss&) override {
    pass(chunk.student.logits, chunk.teacher, chunk.student.logits);
  }
  void merge_statistics(const View& parts, Divergence, const View&) override { pass(parts); }
  void preference_loss(const Preferences& args) override { pass(args.losses); }

  // It reads four fp32 arrays and writes three.
  void adamw(const AdamWViews& views, const AdamWStep&) override {
    const double bytes = 7 * bytes_of(views.master) + bytes_of(views.working);
    if (views.master.place == Place::host) {
      work_.offload_seconds += bytes / hardware_.host_memory_rate;
    } else {
      compute(0, 1, bytes);
    }
  }
  void cast(const View& from, const View& to) override { pass(from, to); }
  void sum_rows(const View& rows, const View& sum, Write) override { pass(rows, sum, sum); }
  void pack_int8(const View& values, const View& packed) override { pass(values, packed); }
  void sum_int8_rows(const View& packed, const View& sum, Write) override {
    pass(packed, sum, sum);
  }
  void hash_values(const View& values, uint64_t, int64_t, const View&) override { pass(values); }
  void exact_sum(const View& values, const View&) override { pass(values); }
  void exact_sum_squares(const View& values, const View&) override { pass(values); }

  bool is_native(DType dtype) const override {
    return dtype == DType::fp32 || hardware_.automatic_precision != DType::fp32;
  }
  PeakRate peak_rate(DType dtype) override { return {hardware_.peak_flops(dtype), "assumed"}; }
  int64_t logit_chunk_rows(int64_t vocabulary, DType dtype) const override {
    return hardware_.is_gpu ? gpu_logit_chunk_rows(vocabulary, dtype)
                            : cpu_logit_chunk_rows(vocabulary, dtype);
  }

 private:
  void compute(double flops, double rate, double bytes) {
    work_.flops += flops;
    work_.kernel_seconds +=
        hardware_.kernel_seconds + std::max(flops / rate, bytes / hardware_.memory_rate);
  }
  template <typename... Views>
  void pass(const Views&... views) {
    compute(0, 1, bytes_of(views...));
  }
  void attend(const Attention& args, double passes) {
    compute(passes * attention_flops(args),
            hardware_.peak_flops(args.q.dtype) * hardware_.attention_efficiency,
            passes * bytes_of(args.q, args.k, args.v, args.out));
  }

  const Hardware& hardware_;
  Work& work_;
};

}  // namespace

std::unique_ptr<Kernels> make_counting_kernels(const Hardware& hardware, Work& work) {
  return std::make_unique<CountingKernels>(hardware, work);
}

}  // namespace lockstep
