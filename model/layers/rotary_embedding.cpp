#include "model/layers/rotary_embedding.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "model/rope_table.h"

namespace lockstep::nn {

void RotaryEmbedding::make_table(int64_t positions, Backend& backend) {
  table_ = make_rope_table(settings_, positions, backend);
}

// A long document's angles may depend on its length. The micro-batch then gets a row for each
// token.
RopeCache RotaryEmbedding::cache(const Pass& pass) const {
  const DecoderInputs& inputs = pass.inputs;
  const auto is_long = [&](int32_t length) { return length > settings_.longest_plain; };
  if (std::ranges::none_of(inputs.lengths, is_long)) return {inputs.documents.positions, table_};

  Device& device = pass.tape.context().backend.device();
  const int64_t tokens = inputs.documents.positions.size();
  if (!inputs.own_rope_rows) {
    std::vector<int32_t> rows(tokens);
    std::iota(rows.begin(), rows.end(), 0);
    inputs.own_rope_rows = pass.tape.per_token(DType::int32, tokens, 1).reshaped(1, tokens);
    if (!device.only_counts()) upload_now(device, rows.data(), inputs.own_rope_rows);
  }
  Tensor& table = inputs.own_rope_tables[this];
  if (!table) {
    table = pass.tape.per_token(DType::fp32, tokens, settings_.size);
    fill_rope_table(settings_, inputs.lengths, table, device, inputs.first_positions,
                    inputs.ring != nullptr ? inputs.ring->ranks : 1);
  }
  return {inputs.own_rope_rows, table};
}

}  // namespace lockstep::nn
