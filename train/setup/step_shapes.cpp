#include "train/setup/step_shapes.h"

#include <algorithm>
#include <set>

#include "core/integers.h"
#include "model/family.h"
#include "model/projections.h"
#include "model/rope_table.h"
#include "train/objectives/teacher.h"

namespace lockstep {
namespace {

int64_t share_of(int64_t extent, int64_t granule, TensorPart part) {
  const TensorSlice slice = split_slice(0, extent, granule, part);
  return slice.count == 0 ? extent : slice.count;
}

void add_attention_shapes(const ModelShape& shape, TensorPart part, int64_t longest,
                          StepShapes& shapes) {
  const int64_t heads = share_of(shape.num_attention_heads, 1, part);
  const int64_t kv_heads =
      shape.has_latent_attention() ? heads : share_of(shape.num_key_value_heads, 1, part);
  const int64_t q_cols = heads * shape.qk_head_size();
  const int64_t k_cols = kv_heads * shape.qk_head_size();
  const int64_t v_cols = kv_heads * shape.v_head_size();
  const auto in_qkv = [&](int64_t cols) {
    return View{nullptr, shapes.dtype, shapes.tokens, cols, q_cols + k_cols + v_cols};
  };
  for (const int64_t window :
       std::set{shape.window_of(0), shape.window_of(shape.num_hidden_layers - 1)}) {
    shapes.attention.push_back({.q = in_qkv(q_cols),
                                .k = in_qkv(k_cols),
                                .v = in_qkv(v_cols),
                                .heads = heads,
                                .kv_heads = kv_heads,
                                .documents = {.longest = longest},
                                .scale = attention_scale(shape),
                                .window = window});
  }
}

// As DecoderBlock multiplies by them. `use` says what the backward pass does with every weight.
void add_projection_shapes(const ModelShape& shape, TensorPart part, ProjectionShape use,
                           StepShapes& shapes) {
  const bool gated = family_of(shape).gated_mlp;
  const bool tanh_gelu = !gated && shape.hidden_act != "gelu";
  for (const ProjectionSpec& spec : block_projections(shape)) {
    const auto held = [&](int64_t extent, SplitSide side) {
      return spec.split == side ? share_of(extent, spec.granule, part) : extent;
    };
    const int64_t outputs = held(spec.outputs, SplitSide::outputs);
    const bool up = spec.module == "mlp.up_proj";
    if (spec.module == "self_attn.k_proj" || spec.module == "self_attn.v_proj" || (up && gated)) {
      shapes.projections.back().outputs += outputs;
      continue;
    }
    use.inputs = held(spec.inputs, SplitSide::inputs);
    use.outputs = outputs;
    // A branch's last bias is added with the residual.
    use.biased = spec.biased && spec.split != SplitSide::inputs;
    use.gelu_after = tanh_gelu && up;
    use.gelu_before = tanh_gelu && spec.module == "mlp.down_proj";
    shapes.projections.push_back(use);
  }
}

}  // namespace

StepShapes step_shapes(const Config& config, TensorPart part, DType precision) {
  const int64_t rows = std::min(config.train.micro_batch, config.train.global_batch);
  const ModelShape& model = config.model.shape;
  const bool trained = !config.model.lora;
  StepShapes shapes{.dtype = precision,
                    .tokens = round_up(rows * config.data.seq_len, part.size),
                    .head = {.inputs = model.hidden_size,
                             .outputs = ceil_div(model.vocab_size, part.size),
                             .trained = trained}};
  add_attention_shapes(model, part, config.data.seq_len, shapes);
  add_projection_shapes(model, part, {.trained = trained}, shapes);
  if (config.train.objective == ObjectiveKind::distill) {
    const ModelShape& teacher = teacher_shape(config);
    add_attention_shapes(teacher, part, config.data.seq_len, shapes);
    add_projection_shapes(teacher, part, {.backward = false, .trained = false}, shapes);
  }
  return shapes;
}

}  // namespace lockstep
