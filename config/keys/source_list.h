#pragma once

#include <vector>

#include "config/value_kinds.h"
#include "data/options.h"

namespace lockstep {

// Paths, or maps with a path and perhaps a weight and fields.
ValueKind<std::vector<SourceOptions>> source_list();
// A map from the fields of a record to a column, a list of columns or null.
ValueKind<FieldColumns> field_columns();

}  // namespace lockstep
