#pragma once

#include <filesystem>
#include <vector>

#include "core/timeline.h"
#include "job/world.h"

namespace lockstep {

// Now, on the scale of a Span.
double timeline_now();

// Collective: every rank's spans in one file of Chrome's trace format, which Perfetto opens.
void write_trace(const std::filesystem::path& file, const std::vector<Span>& spans, World& world);

}  // namespace lockstep
