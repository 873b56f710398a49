#pragma once

#include <cstdint>

#include "core/text.h"
#include "data/options.h"
#include "data/source.h"

namespace lockstep {

// Reads the text and JSON files of one entry. Refuses an entry without a document.
Source read_source(const SourceOptions& entry, const DataOptions& options, int64_t vocab_size,
                   const Notify& notify);

}  // namespace lockstep
