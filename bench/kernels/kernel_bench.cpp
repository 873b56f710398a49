// Times the CPU kernels on the shapes of the benchmark workloads, on OMP_NUM_THREADS threads.

#include <benchmark/benchmark.h>
#include <omp.h>
#include <oneapi/dnnl/dnnl.h>

#include <algorithm>
#include <ctime>
#include <string>
#include <tuple>
#include <vector>

#include "core/error.h"
#include "kernels/cpu/cpu_backend.h"
#include "selfcheck/workloads.h"

namespace lockstep {
namespace {

// One thread is timed by the processor time that it gets, so that a busy machine matters little.
double seconds() {
  if (omp_get_max_threads() > 1) return omp_get_wtime();
  return static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
}

// Reports the rate of the best call, in billions a second.
void measure(benchmark::State& state, const Workload& workload, const LayerSizes& sizes,
             DType dtype) {
  const auto backend = make_cpu_backend(omp_get_max_threads());
  Arrays arrays(*backend, dtype, dtype);
  const Call call = workload.prepare(arrays, sizes);
  call.run();
  double best = 0;
  while (state.KeepRunning()) {
    const double start = seconds();
    call.run();
    const double taken = seconds() - start;
    state.SetIterationTime(taken);
    best = std::max(best, static_cast<double>(call.amount) / taken);
  }
  state.counters[call.unit == RateUnit::flops ? "GFLOP/s" : "GB/s"] = best / 1e9;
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

// One of a projection's three products: "y", "dx" or "dw".
Call product(Arrays& a, const std::string& result, int64_t rows, int64_t in, int64_t out,
             bool onednn) {
  const View x = a.input(rows, in);
  const View y = a.input(rows, out);
  const View w = result == "dw" ? a.wide_input(out, in) : a.input(out, in);
  const Matmul args = result == "y"    ? Matmul{x, false, w, true, y}
                      : result == "dx" ? Matmul{y, false, w, false, x}
                                       : Matmul{y, true, x, false, w, Write::accumulate};
  return {[=, &a] { onednn ? onednn_matmul(args) : a.kernels().matmul(args); }, RateUnit::flops,
          2 * rows * in * out};
}

// Selfcheck's workloads, and every projection's products beside oneDNN's.
void add_model(const std::string& model, LayerSizes s, DType dtype) {
  s.logit_rows = make_cpu_backend(1)->kernels().logit_chunk_rows(s.vocabulary, dtype);
  std::vector<Workload> all = workloads();
  const std::tuple<const char*, int64_t, int64_t, int64_t> projections[] = {
      {"qkv", s.tokens(), s.hidden(), s.hidden() + 2 * s.kv_heads * s.head_size},
      {"out", s.tokens(), s.hidden(), s.hidden()},
      {"gate_up", s.tokens(), s.hidden(), 2 * s.mlp},
      {"down", s.tokens(), s.mlp, s.hidden()},
      {"head", s.logit_rows, s.hidden(), s.vocabulary}};
  for (const auto& projection : projections) {
    for (const std::string result : {"y", "dx", "dw"}) {
      for (const bool onednn : {false, true}) {
        const auto prepare = [=](Arrays& a, const LayerSizes& /*sizes*/) {
          const auto [name, rows, in, out] = projection;
          return product(a, result, rows, in, out, onednn);
        };
        all.push_back(
            {fmt::format("{}/{}/{}", onednn ? "onednn" : "matmul", std::get<0>(projection), result),
             prepare, onednn});
      }
    }
  }
  for (const Workload& workload : all) {
    if (workload.fp32_only && dtype != DType::fp32) continue;
    const std::string name = fmt::format("{}/{}/{}", name_of(dtype), model, workload.name);
    benchmark::RegisterBenchmark(name.c_str(), measure, workload, s, dtype)
        ->UseManualTime()
        ->Unit(benchmark::kMillisecond);
  }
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
    add_model("small", {std::vector(8, 512), 4, 2, 64, 768, 8192, 0, 32, 4}, dtype);
    add_model("smol", {std::vector(2, 1024), 9, 3, 64, 1536, 49152, 0, 32, 4}, dtype);
  }
  benchmark::RunSpecifiedBenchmarks();
}
