#pragma once

#include "config/value_kinds.h"
#include "data/left_out.h"

namespace lockstep {

// A list of rows' numbers and of ranges [first, last].
ValueKind<RowRanges> row_ranges();

}  // namespace lockstep
