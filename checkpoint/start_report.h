#pragma once

#include <cstdint>

#include "checkpoint/run_start.h"
#include "core/text.h"
#include "monitor/logs/run_folder.h"

namespace lockstep {

// Says where a launch begins and what it changes, and logs that as events. The folder has begun.
void report_start(const RunStart& start, const RunPlan& plan, int64_t repeated_steps, int ranks,
                  RunFolder& folder, const Notify& notify);

}  // namespace lockstep
