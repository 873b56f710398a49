#pragma once

#include <filesystem>
#include <vector>

#include "core/timeline.h"
#include "job/world.h"

namespace lockstep {

// Collective: every rank's spans in one file of Chrome's trace format, which Perfetto opens.
void write_trace(const std::filesystem::path& file, const std::vector<Span>& spans, World& world);

}  // namespace lockstep
