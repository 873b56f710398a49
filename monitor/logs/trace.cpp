#include "monitor/logs/trace.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/clock.h"
#include "core/file.h"
#include "core/json.h"
#include "job/agreement.h"
#include "job/world.h"
#include "kernels/traced_kernels.h"

namespace lockstep {
namespace {

constexpr std::array<const char*, kPhaseCount> kPhaseNames = {"forward", "backward",
                                                              "communication", "optimizer"};

// In microseconds, and whole nanoseconds, so that rounding cannot move a span out of its parent.
std::string trace_event(const Span& span, double origin, int64_t rank) {
  const auto nanoseconds = [&](double time) { return std::round((time - origin) * 1e9); };
  const std::string category =
      span.phase ? kPhaseNames.at(static_cast<size_t>(*span.phase)) : "part";
  return json_object({{"name", span.label},
                      {"cat", category},
                      {"ph", std::string("X")},
                      {"ts", nanoseconds(span.begin) / 1e3},
                      {"dur", (nanoseconds(span.end) - nanoseconds(span.begin)) / 1e3},
                      {"pid", rank + 1},
                      {"tid", rank + 1}})
      .text;
}

std::string rank_title(int64_t rank) {
  const std::string title = name_of_rank(static_cast<int>(rank), host_name());
  return json_object({{"name", std::string("process_name")},
                      {"ph", std::string("M")},
                      {"pid", rank + 1},
                      {"args", json_object({{"name", title}})}})
      .text;
}

}  // namespace

void write_trace(const std::filesystem::path& file, const std::vector<Span>& spans, World& world) {
  // Nodes' clocks have nothing in common but the moment at which they leave a barrier.
  world.barrier();
  const double now = seconds_since({});
  double age = 0;
  for (const Span& span : spans) age = std::max(age, now - span.begin);
  const double origin = now - std::ranges::max(gather_each(age, world));

  std::string mine = rank_title(world.rank());
  for (const Span& span : spans) {
    // Every rank's kernels would make a file too large to open.
    if (!world.is_root() && span.label.starts_with(kKernelLabel)) continue;
    mine += ",\n" + trace_event(span, origin, world.rank());
  }
  // One rank at a time, so that only the root holds them all.
  std::string events;
  for (int rank = 0; rank < world.size(); ++rank) {
    const std::string theirs = world.all_gather(rank == world.rank() ? mine : "").at(rank);
    if (world.is_root()) events += (rank == 0 ? "" : ",\n") + theirs;
  }
  if (!world.is_root()) return;
  make_folders(file.parent_path());
  replace_file(file, "{\"displayTimeUnit\": \"ms\", \"traceEvents\": [\n" + events + "\n]}\n");
}

}  // namespace lockstep
