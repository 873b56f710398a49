#include "selfcheck/cases/cases.h"

namespace lockstep {
namespace {

using Cases = std::vector<KernelCase>;

Cases matmul_cases() {
  using enum MatmulOutput;
  Cases cases = {matmul_case(9, 21, 13, MatmulForm::b_transposed, biased)};
  for (const auto form : {MatmulForm::plain, MatmulForm::a_transposed, MatmulForm::b_transposed}) {
    for (const MatmulOutput output : {same, biased, wide, wide_biased, accumulated}) {
      cases.push_back(matmul_case(1, 1, 1, form, output));
      cases.push_back(matmul_case(7, 67, 33, form, output, 3));
      cases.push_back(matmul_case(56, 32, 64, form, output, 8));
    }
    cases.push_back(matmul_case(5, 19, 601, form, same));
    cases.push_back(matmul_case(50, 3, 601, form, accumulated));
  }
  return cases;
}

Cases attention_cases() {
  const std::vector<AttentionShape> shapes = {
      {.lengths = {3, 21, 2}, .heads = 4, .kv_heads = 2, .qk_size = 32},
      {.lengths = {1}, .qk_size = 8},
      {.lengths = {1, 1, 65, 1}, .heads = 2, .kv_heads = 2, .qk_size = 64, .gap = 128},
      {.lengths = {131}, .heads = 3, .kv_heads = 1, .qk_size = 32, .gap = 8},
      {.lengths = {64, 17}, .heads = 2, .kv_heads = 1, .qk_size = 80},
      {.lengths = {33, 40}, .qk_size = 128},
      {.lengths = {70, 5}, .heads = 3, .kv_heads = 3, .qk_size = 7, .gap = 3},
      {.lengths = {9, 67}, .heads = 2, .kv_heads = 1, .qk_size = 48, .v_size = 32},
      {.lengths = {66}, .heads = 2, .kv_heads = 2, .qk_size = 10, .v_size = 33, .gap = 1},
      {.lengths = {19, 2}, .heads = 2, .kv_heads = 1, .qk_size = 16, .window = 1},
      {.lengths = {150, 4}, .heads = 2, .kv_heads = 1, .qk_size = 32, .window = 7},
      {.lengths = {200}, .qk_size = 16, .window = 65},
      {.lengths = {30}, .qk_size = 16, .window = int64_t{1} << 20},
      {.lengths = {80}, .qk_size = 32, .sharpness = 60},
  };
  Cases cases;
  for (const AttentionShape& shape : shapes) cases.push_back(attention_case(shape));
  return cases;
}

Cases residual_norm_cases() {
  return {residual_norm_case(5, 37, {}),
          residual_norm_case(1, 1, {}),
          residual_norm_case(3, 256, {.bias = false, .dropout = false, .alias = Alias::first}),
          residual_norm_case(4, 65, {.dropout = false, .alias = Alias::second}),
          residual_norm_case(6, 96, {.stream = false, .bias = false, .alias = Alias::second}),
          residual_norm_case(2, 2051, {.bias = false})};
}

Cases norm_backward_cases() {
  using enum Write;
  return {norm_backward_case(5, 37, true, accumulate, Alias::none),
          norm_backward_case(1, 2, false, overwrite, Alias::none),
          norm_backward_case(67, 64, false, overwrite, Alias::first),
          norm_backward_case(33, 19, true, overwrite, Alias::second),
          norm_backward_case(3, 2051, true, accumulate, Alias::first)};
}

Cases loss_cases() {
  return {loss_case({.rows = 9, .cols = 257}),
          loss_case({.rows = 3, .cols = 1}),
          loss_case({.rows = 6, .cols = 64, .gradient_scale = 1024, .gap = 8}),
          loss_case({.rows = 7, .cols = 45, .gradient_scale = 0, .gap = 3}),
          loss_case({.rows = 12, .cols = 131, .deviation = 1e4}),
          loss_case({.rows = 16, .cols = 129, .first_id = 128}),
          loss_case({.rows = 3, .cols = 5003})};
}

}  // namespace

Outcome KernelCase::run(Backend& backend, const TrialOptions& options) const {
  Trial trial(backend, options);
  body(trial);
  return trial.finish();
}

std::vector<KernelFamily> kernel_families() {
  using enum Write;
  return {
      {"matmul", matmul_cases()},
      {"attention", attention_cases()},
      {"embedding",
       {embedding_case(23, 7, 37), embedding_case(1, 1, 1), embedding_case(40, 300, 64)}},
      {"residual_norm", residual_norm_cases()},
      {"norm_backward", norm_backward_cases()},
      {"rope",
       {rope_case(7, 3, 64, false, 0), rope_case(5, 2, 80, true, 40), rope_case(3, 1, 2, false, 1),
        rope_case(4, 3, 38, true, 5), rope_case(2, 2, 128, false, 0)}},
      {"swiglu",
       {swiglu_case(5, 37, 2, false), swiglu_case(1, 1, 1, true), swiglu_case(3, 128, 2, true),
        swiglu_case(4, 51, 50, true)}},
      {"loss", loss_cases()},
      {"adamw", {adamw_case(1003, true), adamw_case(1, true), adamw_case(256, false)}},
      {"cast", {cast_case(1003), cast_case(1), cast_case(256)}},
      {"sum_rows",
       {sum_rows_case(5, 131, accumulate), sum_rows_case(1, 1, overwrite),
        sum_rows_case(70, 64, overwrite), sum_rows_case(2, 4099, accumulate)}},
      {"exact_sum", {exact_sum_case(9), exact_sum_case(1)}},
  };
}

}  // namespace lockstep
