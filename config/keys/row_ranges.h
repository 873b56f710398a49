#pragma once

#include "config/value_kinds.h"
#include "data/skipped_rows.h"

namespace lockstep {

// A list of rows' numbers and of ranges [first, last].
ValueKind<RowRanges> row_ranges();

}  // namespace lockstep
