#pragma once

#include <cstdint>
#include <string>

#include "data/row_stream.h"
#include "data/source.h"
#include "data/tokenizer.h"

namespace lockstep {

// One line of JSON: input_ids, positions and targets without padding, then padding and sources.
std::string row_as_json(const Corpus& corpus, const Row& row, int64_t seq_len);

// Each document under its file and line, decoded and safe to print, with the tokens that are
// predicted between ⟦ and ⟧. Ids that `tokenizer` cannot spell, or all if it is null, show as <id>.
std::string row_as_text(const Corpus& corpus, const Row& row, const Tokenizer* tokenizer);

}  // namespace lockstep
