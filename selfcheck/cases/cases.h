#pragma once

#include <functional>
#include <string>
#include <vector>

#include "selfcheck/cases/trial.h"

// Calls of the kernels, each with what it must give, for any back end.
namespace lockstep {

struct KernelCase {
  std::string name;
  std::function<void(Trial&)> body;

  Outcome run(Backend& backend, const TrialOptions& options) const;
};

struct KernelFamily {
  std::string name;
  // Small enough for an emulated device. The first has every optional input.
  std::vector<KernelCase> cases;
};

std::vector<KernelFamily> kernel_families();

// The cases one by one, for tests that want other sizes.

enum class MatmulForm : uint8_t { plain, a_transposed, b_transposed };
// `same` and `biased` have the operands' type, and the others are fp32.
enum class MatmulOutput : uint8_t { same, biased, wide, wide_biased, accumulated };
KernelCase matmul_case(int64_t rows, int64_t cols, int64_t depth, MatmulForm form,
                       MatmulOutput output, int64_t gap = 0);

struct AttentionShape {
  std::vector<int32_t> lengths;
  int64_t heads = 1;
  int64_t kv_heads = 1;
  int64_t qk_size = 64;
  int64_t v_size = qk_size;
  int64_t window = 0;
  int64_t gap = 0;
  float sharpness = 2;  // the deviation of the scores
};
KernelCase attention_case(const AttentionShape& shape);

KernelCase embedding_case(int64_t tokens, int64_t vocabulary, int64_t cols);

// Which input's memory the output takes.
enum class Alias : uint8_t { none, first, second };

struct ResidualTerms {
  bool stream = true;
  bool bias = true;
  bool dropout = true;
  Alias alias = Alias::none;  // the stream, or the branch
};
KernelCase residual_norm_case(int64_t rows, int64_t cols, const ResidualTerms& terms);
// `alias` is dy, or the addend.
KernelCase norm_backward_case(int64_t rows, int64_t cols, bool addend, Write write, Alias alias);
KernelCase rope_case(int64_t rows, int64_t heads, int64_t head_size, bool inverse, int64_t gap);
KernelCase swiglu_case(int64_t rows, int64_t cols, float deviation, bool in_place);

struct LossShape {
  int64_t rows = 0;
  int64_t cols = 0;
  float deviation = 3;
  float gradient_scale = 0.25;
  int64_t first_id = 0;  // if not 0, another rank holds this many ids before these
  int64_t gap = 0;
};
KernelCase loss_case(const LossShape& shape);

KernelCase adamw_case(int64_t count, bool working);
KernelCase cast_case(int64_t count);
KernelCase sum_rows_case(int64_t rows, int64_t cols, Write write);
KernelCase exact_sum_case(int64_t blocks);

}  // namespace lockstep
