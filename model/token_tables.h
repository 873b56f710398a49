#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model/options.h"
#include "model/weight_source.h"

// The matrices that have a row for each token: the embedding, and the head unless it is tied.
namespace lockstep {

constexpr const char* kEmbeddingTable = "model.embed_tokens.weight";
constexpr const char* kHeadTable = "lm_head.weight";

// In place of a table's ".weight": its rows of lora.trainable_token_indices as they are trained,
// and as they were, which is how a run's reference model has them.
constexpr const char* kTrainedRows = ".token_adapter.trainable_tokens_delta";
constexpr const char* kStartingRows = ".starting_rows";

inline bool is_token_table(const Parameter& parameter) {
  return parameter.name == kEmbeddingTable || parameter.name == kHeadTable;
}

std::vector<Parameter> token_tables(const ModelShape& shape);

// The parameter with `count` rows of a table. `kind` is one of the two above.
Parameter rows_of(const Parameter& table, const char* kind, int64_t count);

// Replaces whatever elements [first, first + values.size()) of a table have of the rows of `ids`.
void replace_rows(std::span<const int64_t> ids, std::span<const float> rows, int64_t width,
                  int64_t first, std::span<float> values);

// Gives the tables in whatever size they are asked for. Rows past the `stored_rows` of the source
// are the mean of those, so that new tokens hardly change the others' probabilities.
std::unique_ptr<WeightSource> with_any_vocabulary(std::unique_ptr<WeightSource> source,
                                                  int64_t stored_rows);

}  // namespace lockstep
