#pragma once

#include <span>
#include <string>

#include "monitor/report/run_history.h"

namespace lockstep {

// Spikes, and steps with a value that is not finite.
bool is_spike_or_overflow(const RunEvent& event);

// What charts.js draws, as JSON that is safe inside a script element. A long series is thinned to
// the mean, least and greatest of each stretch of steps, except around spikes.
std::string chart_data_json(std::span<const RunHistory> runs);

}  // namespace lockstep
