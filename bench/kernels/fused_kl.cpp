// Lockstep's side of bench/fused_kl.py: fused_kl TOKENS HIDDEN VOCABULARY RUNS THREADS

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <cstdio>
#include <exception>
#include <span>
#include <string>
#include <vector>

#include "autograd/heads.h"
#include "core/clock.h"
#include "core/error.h"
#include "kernels/cpu/cpu_backend.h"

namespace lockstep {
namespace {

// The same values as scrambled() in bench/fused_kl_torch.py.
Tensor scrambled(Backend& backend, int64_t rows, int64_t cols, int64_t salt, float width) {
  constexpr int64_t kPeriod = 30'011;
  Tensor tensor = backend.allocator().empty(DType::fp32, rows, cols);
  for (int64_t index = 0; index < tensor.size(); ++index) {
    const int64_t i = index % kPeriod;
    const auto drawn = static_cast<float>((i * i * i + salt * i) % kPeriod);
    tensor.as<float>()[index] = (drawn / kPeriod - 0.5F) * width;
  }
  return tensor;
}

double sum_of_powers(const View& view, int power) {
  double sum = 0;
  for (const double value : std::span(view.as<float>(), view.size())) {
    sum += power == 2 ? value * value : value;
  }
  return sum;
}

void measure(int64_t tokens, int64_t hidden, int64_t vocabulary, int runs, int threads) {
  const auto backend = make_cpu_backend(threads);
  Allocator& allocator = backend->allocator();
  const TapeContext context{*backend, tokens};
  const Tensor x = scrambled(*backend, tokens, hidden, 1, 4);
  WeightBuffer student;
  WeightBuffer teacher;
  student.attach_values(scrambled(*backend, vocabulary, hidden, 2, 0.25F));
  teacher.attach_values(scrambled(*backend, vocabulary, hidden, 3, 0.25F));
  const Tensor gradient = allocator.empty(DType::fp32, vocabulary, hidden);
  const Tensor targets = allocator.zeros(DType::int32, 1, tokens);
  const Tensor losses = allocator.empty(DType::fp32, tokens, 1);
  const DistillRequest request{.loss = {targets, losses, 1 / static_cast<float>(tokens)},
                               .teacher_hidden = scrambled(*backend, tokens, hidden, 4, 4),
                               .teacher_head = {teacher, 0, vocabulary, hidden}};
  const Function head = [&](Tape& tape, const Var& input) {
    return distill_loss(tape, input, {student, 0, vocabulary, hidden}, request);
  };

  std::vector<double> seconds;
  Tensor dx;
  for (int run = 0; run < runs; ++run) {
    const Clock::time_point start = Clock::now();
    student.attach_gradients(gradient, Write::overwrite);
    Tape tape(context, Keep::everything);
    tape.forward(head, x);
    dx = tape.backward({});
    seconds.push_back(seconds_since(start));
  }
  fmt::print("{{\"seconds\": [{}], \"loss\": {}, \"gradient_norm\": {}}}\n",
             fmt::join(seconds, ", "), sum_of_powers(losses, 1) / static_cast<double>(tokens),
             std::sqrt(sum_of_powers(gradient, 2) + sum_of_powers(dx, 2)));
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  try {
    lockstep::require(argc == 6, "usage: fused_kl TOKENS HIDDEN VOCABULARY RUNS THREADS");
    lockstep::measure(std::stoll(argv[1]), std::stoll(argv[2]), std::stoll(argv[3]),
                      std::stoi(argv[4]), std::stoi(argv[5]));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
