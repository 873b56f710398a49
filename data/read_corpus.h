#pragma once

#include <cstdint>

#include "core/text.h"
#include "data/options.h"
#include "data/source.h"

namespace lockstep {

// Read, check and tokenize data.train or data.valid, and say what will not be used as it stands.
// `vocab_size` is the model's.
Corpus read_training_corpus(const DataOptions& options, int64_t vocab_size, const Notify& notify);
Corpus read_validation_corpus(const DataOptions& options, int64_t vocab_size, const Notify& notify);

}  // namespace lockstep
