// Times the CPU kernels on the shapes of the benchmark workloads, on OMP_NUM_THREADS threads.

#include <benchmark/benchmark.h>
#include <omp.h>
#include <oneapi/dnnl/dnnl.h>

#include <algorithm>
#include <ctime>
#include <functional>
#include <string>
#include <vector>

#include "core/error.h"
#include "core/random.h"
#include "kernels/cpu/cpu_backend.h"

namespace lockstep {
namespace {

struct Workload {
  const char* name;
  int64_t tokens, hidden, mlp, vocabulary, heads, kv_heads, document;
};

constexpr int64_t kHeadSize = 64;
constexpr Workload kWorkloads[] = {{"small", 4096, 256, 768, 8192, 4, 2, 512},
                                   {"smol", 2048, 576, 1536, 49152, 9, 3, 1024}};

// One thread is timed by the processor time that it gets, so that a busy machine matters little.
double seconds() {
  if (omp_get_max_threads() > 1) return omp_get_wtime();
  return static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
}

// Makes the tensors of one benchmark, and times a call on them.
class Bench {
 public:
  Bench(benchmark::State& state, DType dtype) : state_(state), dtype_(dtype) {}

  Kernels& kernels() { return backend_->kernels(); }

  View tensor(int64_t rows, int64_t cols) { return tensor(rows, cols, dtype_); }
  View tensor(int64_t rows, int64_t cols, DType dtype) {
    const Tensor wide = backend_->allocator().empty(DType::fp32, rows, cols);
    const int64_t drawn = std::min<int64_t>(wide.size(), 10007);
    fill_normal(held_.size(), 0, 1, {wide.as<float>(), static_cast<size_t>(drawn)});
    for (int64_t i = drawn; i < wide.size(); ++i) wide.as<float>()[i] = wide.as<float>()[i - drawn];
    held_.push_back(backend_->allocator().empty(dtype, rows, cols));
    kernels().cast(wide, held_.back());
    return held_.back();
  }

  // 0, step, 2 * step, ..., each modulo `limit`.
  View ints(int64_t count, int64_t step, int64_t limit) {
    held_.push_back(backend_->allocator().empty(DType::int32, 1, count));
    for (int64_t i = 0; i < count; ++i) {
      held_.back().as<int32_t>()[i] = static_cast<int32_t>(i * step % limit);
    }
    return held_.back();
  }

  // Reports the rate of the best call, in billions a second.
  void time(const char* unit, int64_t amount, const std::function<void()>& call) {
    call();
    double best = 0;
    while (state_.KeepRunning()) {
      const double start = seconds();
      call();
      const double taken = seconds() - start;
      state_.SetIterationTime(taken);
      best = std::max(best, static_cast<double>(amount) / taken);
    }
    state_.counters[fmt::format("G{}/s", unit)] = best / 1e9;
  }

 private:
  benchmark::State& state_;
  DType dtype_;
  std::unique_ptr<Backend> backend_ = make_cpu_backend(omp_get_max_threads());
  std::vector<Tensor> held_;
};

void add(const std::string& name, DType dtype, const std::function<void(Bench&)>& body) {
  const auto run = [=](benchmark::State& state) {
    Bench bench(state, dtype);
    body(bench);
  };
  benchmark::RegisterBenchmark(fmt::format("{}/{}", name_of(dtype), name).c_str(), run)
      ->UseManualTime()
      ->Unit(benchmark::kMillisecond);
}

// With the library's own threading, which is not reproducible.
void onednn_matmul(const Matmul& args) {
  const dnnl_status_t status =
      dnnl_sgemm(args.transpose_a ? 'T' : 'N', args.transpose_b ? 'T' : 'N', args.out.rows,
                 args.out.cols, args.a.size() / args.out.rows, 1, args.a.as<float>(), args.a.stride,
                 args.b.as<float>(), args.b.stride, args.write == Write::accumulate ? 1 : 0,
                 args.out.as<float>(), args.out.stride);
  require(status == dnnl_success, "dnnl_sgemm failed");
}

void add_matmul(const std::string& name, DType dtype, const std::function<Matmul(Bench&)>& make) {
  const auto timed = [make](bool library) {
    return [=](Bench& bench) {
      const Matmul args = make(bench);
      bench.time("FLOP", 2 * args.a.size() * args.out.cols,
                 [&] { library ? onednn_matmul(args) : bench.kernels().matmul(args); });
    };
  };
  add("matmul/" + name, dtype, timed(false));
  if (dtype == DType::fp32) add("onednn/" + name, dtype, timed(true));
}

void add_linear(const std::string& name, DType dtype, int64_t rows, int64_t in, int64_t out) {
  add_matmul(name + "/y", dtype, [=](Bench& b) {
    return Matmul{b.tensor(rows, in), false, b.tensor(out, in), true, b.tensor(rows, out)};
  });
  add_matmul(name + "/dx", dtype, [=](Bench& b) {
    return Matmul{b.tensor(rows, out), false, b.tensor(out, in), false, b.tensor(rows, in)};
  });
  add_matmul(name + "/dw", dtype, [=](Bench& b) {
    return Matmul{
        b.tensor(rows, out), true, b.tensor(rows, in), false, b.tensor(out, in, DType::fp32),
        Write::accumulate};
  });
}

// The same multiplications as add_linear(), where each token visits 4 of 32 experts. The rows are
// those of all visits.
void add_experts(const std::string& name, DType dtype, int64_t rows, int64_t in, int64_t out) {
  constexpr int64_t kExperts = 32;
  for (const std::string product : {"y", "dx", "dw"}) {
    add(fmt::format("experts/{}/{}", name, product), dtype, [=](Bench& b) {
      const View x = b.tensor(rows, in);
      const View y = b.tensor(rows, out);
      const View first =
          b.tensor(kExperts * out, in, product == "dw" ? DType::fp32 : dtype).row_range(0, out);
      const Matmul args = product == "y"    ? Matmul{x, false, first, true, y}
                          : product == "dx" ? Matmul{y, false, first, false, x}
                                            : Matmul{y, true, x, false, first, Write::accumulate};
      const View offsets = b.ints(kExperts + 1, rows / kExperts, rows + 1);
      // Loads from half the mean to one and a half times it.
      for (int64_t g = 1; g < kExperts; ++g) {
        offsets.as<int32_t>()[g] += static_cast<int32_t>(g * 7919 % (rows / kExperts / 2));
      }
      b.time("FLOP", 2 * rows * in * out,
             [&] { b.kernels().grouped_matmul(args, offsets, first.size()); });
    });
  }
}

void time_attention(Bench& b, const Workload& w, bool backward) {
  const int64_t q_cols = w.heads * kHeadSize;
  const int64_t kv_cols = w.kv_heads * kHeadSize;
  const View qkv = b.tensor(w.tokens, q_cols + 2 * kv_cols);
  const View dqkv = b.tensor(w.tokens, qkv.cols);
  const Attention args{qkv.col_range(0, q_cols),
                       qkv.col_range(q_cols, kv_cols),
                       qkv.col_range(q_cols + kv_cols, kv_cols),
                       w.heads,
                       w.kv_heads,
                       {b.ints(w.tokens / w.document + 1, w.document, w.tokens + 1),
                        b.ints(w.tokens, 1, w.document), w.document},
                       0.125,
                       0,
                       b.tensor(w.tokens, q_cols),
                       b.tensor(w.tokens, w.heads, DType::fp32)};
  const AttentionGradients gradients{
      b.tensor(w.tokens, q_cols), dqkv.col_range(0, q_cols), dqkv.col_range(q_cols, kv_cols),
      dqkv.col_range(q_cols + kv_cols, kv_cols), b.tensor(w.tokens, w.heads, DType::fp32)};
  b.kernels().attention_forward(args);
  // Two products forward and five backward, over the pairs on or below the diagonal.
  b.time("FLOP", (backward ? 5 : 2) * w.tokens * (w.document + 1) * q_cols, [&] {
    backward ? b.kernels().attention_backward(args, gradients)
             : b.kernels().attention_forward(args);
  });
}

void add_row_kernels(const std::string& name, DType dtype, const Workload& w, int64_t chunk_rows) {
  add("loss/" + name, dtype, [=](Bench& b) {
    const LogitChunk chunk{b.tensor(chunk_rows, w.vocabulary), b.ints(chunk_rows, 7, w.vocabulary),
                           0, b.tensor(chunk_rows, 3, DType::fp32)};
    const View losses = b.tensor(chunk_rows, 1, DType::fp32);
    b.time("elements", chunk.logits.size(), [&] {
      b.kernels().logit_statistics(chunk);
      b.kernels().cross_entropy(chunk, 1, losses);
    });
  });
  add("swiglu/" + name, dtype, [=](Bench& b) {
    const View gate_up = b.tensor(w.tokens, 2 * w.mlp);
    const View dgate_up = b.tensor(w.tokens, 2 * w.mlp);
    const View y = b.tensor(w.tokens, w.mlp);
    b.time("elements", y.size(), [&] {
      b.kernels().swiglu_forward(gate_up, y);
      b.kernels().swiglu_backward(gate_up, y, dgate_up);
    });
  });
  add("norm/" + name, dtype, [=](Bench& b) {
    const View x = b.tensor(w.tokens, w.hidden);
    const RmsNorm norm{b.tensor(1, w.hidden), 1e-5F, b.tensor(w.tokens, w.hidden),
                       b.tensor(w.tokens, 1, DType::fp32)};
    const View dweight = b.tensor(1, w.hidden, DType::fp32);
    b.time("elements", x.size(), [&] {
      b.kernels().rms_norm_forward(x, norm);
      b.kernels().rms_norm_backward(
          {x, norm.weight, norm.inverse_rms, norm.y, {}, norm.y, dweight});
    });
  });
  add("adamw/" + name, dtype, [=](Bench& b) {
    const auto state = [&] { return b.tensor(1, w.vocabulary * w.hidden, DType::fp32); };
    const AdamWViews views{state(), state(), state(), state(),
                           dtype == DType::fp32 ? View{} : b.tensor(1, w.vocabulary * w.hidden)};
    b.time("elements", views.master.size(),
           [&] { b.kernels().adamw(views, {.epsilon = 1e-8F, .step_size = 1e-4F}); });
  });
}

void add_workload(const Workload& w, DType dtype) {
  const std::string name = w.name;
  const int64_t chunk_rows = make_cpu_backend(1)->kernels().logit_chunk_rows(w.vocabulary, dtype);
  add_linear(name + "/qkv", dtype, w.tokens, w.hidden, (w.heads + 2 * w.kv_heads) * kHeadSize);
  add_linear(name + "/out", dtype, w.tokens, w.heads * kHeadSize, w.hidden);
  add_linear(name + "/gate_up", dtype, w.tokens, w.hidden, 2 * w.mlp);
  add_linear(name + "/down", dtype, w.tokens, w.mlp, w.hidden);
  add_experts(name + "/gate_up", dtype, 4 * w.tokens, w.hidden, w.mlp / 2);
  add_experts(name + "/down", dtype, 4 * w.tokens, w.mlp / 4, w.hidden);
  add_linear(name + "/head", dtype, chunk_rows, w.hidden, w.vocabulary);
  add("attention/" + name + "/forward", dtype, [=](Bench& b) { time_attention(b, w, false); });
  add("attention/" + name + "/backward", dtype, [=](Bench& b) { time_attention(b, w, true); });
  add_row_kernels(name, dtype, w, chunk_rows);
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  using namespace lockstep;
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  for (const DType dtype : {DType::fp32, DType::bf16, DType::fp16}) {
    const PeakRate peak = make_cpu_backend(omp_get_max_threads())->kernels().peak_rate(dtype);
    benchmark::AddCustomContext(peak.source,
                                fmt::format("{:.0f} GFLOP/s", peak.flops_per_second / 1e9));
    for (const Workload& workload : kWorkloads) add_workload(workload, dtype);
  }
  benchmark::RunSpecifiedBenchmarks();
}
