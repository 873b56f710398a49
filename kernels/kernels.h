#pragma once

#include <cstdint>
#include <string>

#include "core/no_target.h"
#include "core/view.h"
#include "kernels/adamw_rule.h"

namespace lockstep {

// Whether a kernel replaces its output, which it then never reads, or adds to it.
enum class Write : uint8_t { overwrite, accumulate };

// out = op(a) op(b) + bias. `a` and `b` share a type, and at most one is transposed. `out` has that
// type or fp32, and only fp32 accumulates. Any of the three may be strided.
struct Matmul {
  View a;
  bool transpose_a = false;
  View b;
  bool transpose_b = false;
  View out;
  Write write = Write::overwrite;
  View bias;  // optional [1, out.cols], of out's type; only with overwrite
};

// Element (t, c) is dropped when column_bits(random_bits(key, tokens[t]), c) < threshold, and
// multiplied by keep_scale otherwise. A threshold of 0 turns dropout off.
struct Dropout {
  uint32_t threshold = 0;
  float keep_scale = 1;
  uint64_t key = 0;
  View tokens;  // int32 [1, T]: each token's place in the step, whatever its micro-batch
};

// stream + dropout(branch + bias), rounded once.
struct Residual {
  View stream;  // optional
  View branch;
  View bias;  // optional [1, cols]
  Dropout dropout;
};

// y = x * inverse_rms * gain, where inverse_rms = 1 / sqrt(mean(x^2) + epsilon) by row.
struct RmsNorm {
  View gain;  // [1, cols]
  float epsilon = 0;
  View y;
  View inverse_rms;  // fp32 [T, 1]
};

struct RmsNormBackward {
  View x;
  View gain;
  View inverse_rms;
  View dy;
  View dx_addend;  // optional: x's gradient so far, which is added to dx
  View dx;         // may be the same memory as dy or dx_addend
  View dgain;      // fp32 [1, cols]
  Write dgain_write = Write::overwrite;
};

// Rotates element i of each head with element i + head_size / 2, in place.
struct Rope {
  View x;  // [T, heads * head_size], may be strided
  View positions;
  View table;            // fp32 [positions, head_size]: half cosines, then half sines
  bool inverse = false;  // the opposite rotation, which is the backward pass
};

// How T packed tokens divide into documents. None is empty.
struct Documents {
  View offsets;    // int32 [1, documents + 1], from 0 to T
  View positions;  // int32 [1, T]: each token's distance from its document's start
  int64_t longest = 0;
};

// Causal attention inside each document. Query head h uses KV head h / (heads / kv_heads).
struct Attention {
  View q;  // [T, heads * qk_size]; q, k and v may be strided
  View k;  // [T, kv_heads * qk_size]
  View v;  // [T, kv_heads * v_size]
  int64_t heads = 0;
  int64_t kv_heads = 0;
  Documents documents;
  float scale = 1;
  int64_t window = 0;  // keys that a query sees, itself included; 0 for all
  View out;            // [T, heads * v_size]
  View log_sum_exp;    // fp32 [T, heads], natural logarithm
};

// All overwritten but dout. dq, dk and dv may be strided.
struct AttentionGradients {
  View dout;
  View dq;
  View dk;
  View dv;
  View scratch;  // fp32 [T, heads]
};

// Some rows' logits for the ids [first_id, first_id + logits.cols).
struct LogitChunk {
  View logits;   // may be strided
  View targets;  // int32 [1, rows]; kNoTarget for none
  int64_t first_id = 0;
  // fp32 [rows, 3]: the largest logit, the sum of exp(logit - largest), and the target's logit (0
  // if it lies outside these ids). Unspecified for a row with no target.
  View statistics;
};

// Norms are summed in blocks of this many elements, and shards are cut between blocks.
constexpr int64_t kNormBlock = 128;

struct PeakRate {
  double flops_per_second = 0;  // 0 if unknown
  std::string source;
};

// The arithmetic of a back end. Kernels run on the compute stream over memory that the caller has
// allocated and whose shapes it has checked.
//
// Unless a comment says otherwise, views are contiguous, aligned only to their element, and of one
// floating type: fp32, bf16 or fp16. Arithmetic is fp32 at least, stores round to nearest even, and
// infinities and NaNs reach the output. Results depend on the arguments' values and shapes alone:
// never on threads, timing or addresses.
class Kernels {
 public:
  virtual ~Kernels() = default;

  virtual void matmul(const Matmul& args) = 0;

  // out[t] = table[ids[t]]
  virtual void embedding_forward(const View& table, const View& ids, const View& out) = 0;
  // dtable[ids[t]] += dout[t], into fp32. `order` (int32 [1, T]) is the tokens stably sorted by id.
  virtual void embedding_backward(const View& dout, const View& ids, const View& order,
                                  const View& dtable) = 0;

  // `sum` may be the same memory as the stream or the branch.
  virtual void residual(const Residual& terms, const View& sum) = 0;
  virtual void rms_norm_forward(const View& x, const RmsNorm& norm) = 0;
  // The two above in one pass, with the very same bits.
  virtual void residual_rms_norm(const Residual& terms, const View& sum, const RmsNorm& norm) = 0;
  virtual void rms_norm_backward(const RmsNormBackward& args) = 0;

  virtual void rope(const Rope& args) = 0;
  virtual void attention_forward(const Attention& args) = 0;
  virtual void attention_backward(const Attention& args, const AttentionGradients& gradients) = 0;

  // y = silu(gate) * up, where a row of gate_up is the gates, then the ups.
  virtual void swiglu_forward(const View& gate_up, const View& y) = 0;
  // dgate_up may be the same memory as gate_up.
  virtual void swiglu_backward(const View& gate_up, const View& dy, const View& dgate_up) = 0;

  // Cross-entropy takes two calls, so that a split vocabulary can combine statistics in between.
  virtual void logit_statistics(const LogitChunk& chunk) = 0;
  // Fills `losses` (fp32 [rows, 1]). Unless gradient_scale is 0, it also replaces the logits by
  // gradient_scale * (softmax - one_hot). Both are 0 for a row with no target.
  virtual void cross_entropy(const LogitChunk& chunk, float gradient_scale, const View& losses) = 0;

  // adamw_rule() on each element, bit for bit.
  virtual void adamw(const AdamWViews& views, const AdamWStep& step) = 0;

  // Between any two floating types.
  virtual void cast(const View& from, const View& to) = 0;
  // sum (fp32 [1, cols]) takes the rows one after another in fp32, so that splitting them among
  // calls changes no bit. Overwriting starts from the first row, not from zero.
  virtual void sum_rows(const View& rows, const View& sum, Write write) = 0;
  // Adds fp32 values to `bins` (int64 [1, kExactSumBins]; see core/exact_sum.h).
  virtual void exact_sum(const View& values, const View& bins) = 0;
  // Adds the fp32 sum of squares of each kNormBlock fp32 values, which must divide their count.
  virtual void exact_sum_squares(const View& values, const View& bins) = 0;

  // Whether the hardware multiplies this type itself.
  virtual bool is_native(DType dtype) const = 0;
  // The matmul rate that MFU is a share of.
  virtual PeakRate peak_rate(DType dtype) = 0;
  // How many rows of logits to make at once: a function of the arguments alone.
  virtual int64_t logit_chunk_rows(int64_t vocabulary, DType dtype) const = 0;
};

}  // namespace lockstep
