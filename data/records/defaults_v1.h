#pragma once

#include "data/options.h"
#include "data/records/json_fields.h"

namespace lockstep {

// A run of run.defaults_version 1 must go on with the documents that it began with. This leaves of
// a record what was read then, and refuses what was refused then, since data.on_bad_record may have
// skipped it.
RecordJson as_read_by_defaults_v1(RecordJson object, const DataOptions& options);

}  // namespace lockstep
