#include "selfcheck/cases/nf4_cases.h"

#include <fmt/format.h>

#include <cstring>

#include "core/half.h"
#include "core/integers.h"

namespace lockstep {
namespace {

// Random weights in blocks on the device, and the values that their codes stand for.
struct Nf4Operand {
  Nf4Operand(Trial& trial, int64_t elements) {
    const Operand drawn = trial.input(DType::fp32, 1, round_up(elements, kNf4BlockSize), 0.25F);
    const reference::Ints words =
        nf4_words({drawn.values.values.begin(), drawn.values.values.end()});
    blocks = trial.ints(words).as<Nf4Block>();
    on_host.resize(drawn.view.cols / kNf4BlockSize);
    std::memcpy(on_host.data(), words.data(), on_host.size() * sizeof(Nf4Block));
  }

  reference::Matrix values_of(const Nf4Matrix& part, DType rounding) const {
    reference::Matrix values{part.rows, part.cols};
    for (int64_t i = 0; i < part.size(); ++i) {
      const int64_t element = part.first + i / part.cols * part.stride + i % part.cols;
      const Nf4Block& block = on_host[element / kNf4BlockSize];
      values.values[i] =
          rounded_to(rounding, kNf4Levels[block.code(element % kNf4BlockSize)] * block.scale);
    }
    return values;
  }

  const Nf4Block* blocks = nullptr;
  std::vector<Nf4Block> on_host;
};

KernelCase expand_nf4_case(int64_t first, int64_t rows, int64_t cols, int64_t stride, int64_t gap) {
  return {fmt::format("expansion of {}x{} weights from {}, {} apart", rows, cols, first, stride),
          [=](Trial& trial) {
            const Nf4Operand weights(trial, first + (rows - 1) * stride + cols);
            const Nf4Matrix from{weights.blocks, first, rows, cols, stride};
            const View to = trial.output(trial.dtype(), rows, cols, gap);
            trial.kernels().expand_nf4(from, to);
            trial.expect("values", to, weights.values_of(from, trial.dtype()), kExact);
          }};
}

struct Nf4MatmulShape {
  reference::Ints offsets;  // of the groups' rows; only two make a plain product
  int64_t outputs = 0;
  int64_t depth = 0;
  bool biased = false;
  int64_t gap = 0;
};

void check_nf4_matmul(Trial& trial, const Nf4MatmulShape& shape) {
  const auto& [offsets, outputs, depth, biased, gap] = shape;
  const int64_t groups = std::ssize(offsets) - 1;
  const int64_t rows = offsets.back();
  const int64_t step = outputs * depth + (groups > 1 ? kNf4BlockSize : 0);
  const Nf4Operand weights(trial, kNf4BlockSize + groups * step);
  const Operand x = trial.input(rows, depth, 1, gap);
  const Operand bias = biased ? trial.input(1, outputs) : Operand();
  // Rows before the first group must stay as they are.
  Operand out = trial.place(trial.dtype(), {rows, outputs}, gap);
  const Nf4Matmul args{.x = x,
                       .weights = {weights.blocks, kNf4BlockSize, outputs, depth, depth},
                       .out = out,
                       .bias = bias,
                       .offsets = groups > 1 ? trial.ints(offsets) : View(),
                       .step = step};
  trial.kernels().nf4_matmul(args);

  const bool on_host = trial.backend().device().is_host();
  const DType rounding = on_host ? DType::fp32 : trial.dtype();
  Nf4Matrix own = args.weights;
  for (int64_t group = 0; group < groups; ++group, own.first += step) {
    const reference::Matrix all = reference::sum(
        reference::product(x.values, reference::transposed(weights.values_of(own, rounding))),
        bias.values);
    for (int64_t i = offsets[group] * outputs; i < offsets[group + 1] * outputs; ++i) {
      out.values.values[i] = all.values[i];
    }
  }
  // A CPU rounds both factors to 15 bits.
  trial.expect("out", out, out.values, on_host ? Tolerance{0x1p-12} : Tolerance{});
}

}  // namespace

std::vector<int32_t> nf4_words(const std::vector<float>& values) {
  std::vector<Nf4Block> blocks(values.size() / kNf4BlockSize);
  quantize(values, blocks);
  std::vector<int32_t> words(blocks.size() * sizeof(Nf4Block) / sizeof(int32_t));
  std::memcpy(words.data(), blocks.data(), words.size() * sizeof(int32_t));
  return words;
}

std::vector<KernelCase> expand_nf4_cases() {
  return {expand_nf4_case(0, 7, 128, 128, 0), expand_nf4_case(64, 5, 64, 192, 3),
          expand_nf4_case(0, 6, 176, 176, 0), expand_nf4_case(37, 3, 75, 101, 1),
          expand_nf4_case(63, 1, 1, 1, 0)};
}

std::vector<KernelCase> nf4_matmul_cases() {
  const Nf4MatmulShape shapes[] = {{{0, 3}, 19, 128, true, 3},
                                   {{0, 1}, 16, 37 * kNf4BlockSize},
                                   {{0, 26}, 1, 64},
                                   {{2, 7, 7, 8, 18}, 21, 192}};
  std::vector<KernelCase> cases;
  for (const Nf4MatmulShape& shape : shapes) {
    cases.push_back(
        {fmt::format("4-bit product of {} rows in {} groups by {}x{}", shape.offsets.back(),
                     shape.offsets.size() - 1, shape.outputs, shape.depth),
         [shape](Trial& trial) { check_nf4_matmul(trial, shape); }});
  }
  return cases;
}

}  // namespace lockstep
