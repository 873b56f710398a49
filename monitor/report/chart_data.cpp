#include "monitor/report/chart_data.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/integers.h"
#include "core/json.h"

namespace lockstep {
namespace {

constexpr int64_t kStretchesOfMainCharts = 2000;
constexpr int64_t kStretchesOfOtherCharts = 500;
constexpr int64_t kStepsAroundSpike = 50;
constexpr size_t kMostSpikesInFull = 50;
constexpr size_t kMostMarks = 2000;

struct ChartKind {
  std::string_view field;
  std::string_view title;
  std::string_view scale = "linear";
  std::string_view unit;
};

constexpr ChartKind kMainCharts[] = {
    {"loss", "Loss"},
    {"grad_norm", "Gradient norm", "log"},
    {"lr", "Learning rate", "from zero"},
    {"valid_loss", "Validation loss"},
    {"aux_loss", "Routers' losses", "from zero"},
    {"max_expert_load", "Busiest expert, in mean loads", "from zero"},
    {"router_entropy", "Router entropy, nats", "from zero"},
    {"dead_experts", "Experts without a token", "from zero"},
    {"loss_scale", "Loss scale", "log"},
    {"tokens_per_s", "Throughput, tokens a second", "from zero"},
    {"mfu", "Model FLOPs utilisation", "from zero", "share"},
    {"peak_bytes", "Peak memory of a rank", "from zero", "bytes"}};

std::string script_string(std::string_view text) { return json_string(printable(text)); }

std::string script_number(std::optional<double> value) {
  return value && std::isfinite(*value) ? fmt::format("{:.5g}", *value) : "null";
}

void append_item(std::string& list, std::string_view item) {
  list.append(list.empty() ? "" : ",").append(item);
}

// [step, tokens, mean], and for a stretch of several steps their least and greatest too.
std::string stretch_json(std::span<const Measurement> stretch) {
  double mean = 0;
  for (const Measurement& one : stretch) mean += one.value / static_cast<double>(stretch.size());
  const Measurement& middle = stretch[stretch.size() / 2];
  std::string json = fmt::format("[{},{:.0f},{}", middle.step, std::clamp(middle.tokens, 0.0, 1e20),
                                 script_number(mean));
  const auto [least, greatest] = std::ranges::minmax(stretch, {}, &Measurement::value);
  if (least.value < greatest.value)
    json += fmt::format(",{},{}", script_number(least.value), script_number(greatest.value));
  return json + ']';
}

std::string points_json(std::span<const Measurement> series, int64_t stretches,
                        const std::set<int64_t>& spikes) {
  const auto near_spike = [&](const Measurement& one) {
    const auto spike = spikes.lower_bound(one.step - kStepsAroundSpike);
    return spike != spikes.end() && *spike <= one.step + kStepsAroundSpike;
  };
  const int64_t longest = ceil_div(std::ssize(series), stretches);
  std::string points;
  while (!series.empty()) {
    const auto most = series.first(std::min(longest, std::ssize(series)));
    const int64_t count =
        std::max<int64_t>(1, std::ranges::find_if(most, near_spike) - most.begin());
    append_item(points, stretch_json(series.first(count)));
    series = series.subspan(count);
  }
  return '[' + points + ']';
}

// Where the steps do not give their memory, the summary's peak stands for all of them.
std::vector<Measurement> stand_in_series(const RunHistory& run, std::string_view field) {
  const auto peak = run.summary.find("peak_bytes");
  if (field != "peak_bytes" || peak == run.summary.end()) return {};
  const double bytes = std::strtod(peak->second.c_str(), nullptr);
  return {{1, 0, bytes}, {run.last_step, run.tokens, bytes}};
}

void append_chart(const ChartKind& kind, bool is_main, std::span<const RunHistory> runs,
                  std::string& charts) {
  std::string lines;
  bool has_points = false;
  for (const RunHistory& run : runs) {
    std::set<int64_t> spikes;
    for (const RunEvent& event : run.events) {
      if (is_main && event.kind == "spike" && spikes.size() < kMostSpikesInFull)
        spikes.insert(event.step);
    }
    const std::vector<Measurement> stand_in = stand_in_series(run, kind.field);
    const auto found = run.series.find(std::string(kind.field));
    const std::vector<Measurement>& series = found == run.series.end() ? stand_in : found->second;
    has_points |= !series.empty();
    append_item(
        lines,
        points_json(series, is_main ? kStretchesOfMainCharts : kStretchesOfOtherCharts, spikes));
  }
  if (!has_points) return;
  append_item(
      charts,
      fmt::format(R"({{"field":{},"title":{},"scale":"{}","unit":"{}","main":{},"lines":[{}]}})",
                  script_string(kind.field), script_string(kind.title), kind.scale, kind.unit,
                  is_main, lines));
}

std::string marks_json(const RunHistory& run) {
  std::string marks;
  size_t count = 0;
  // Spikes first: fp16's routine overflows must not crowd them out.
  for (const bool spikes : {true, false}) {
    for (const RunEvent& event : run.events) {
      if (!is_spike_or_overflow(event) || (event.kind == "spike") != spikes || ++count > kMostMarks)
        continue;
      append_item(marks,
                  fmt::format(R"({{"step":{},"kind":{},"cause":{},"loss":{},"grad_norm":{}}})",
                              event.step, script_string(event.kind), script_string(event.cause),
                              script_number(event.loss), script_number(event.grad_norm)));
    }
  }
  return '[' + marks + ']';
}

}  // namespace

bool is_spike_or_overflow(const RunEvent& event) {
  return event.kind == "spike" || event.kind == "overflow";
}

std::string chart_data_json(std::span<const RunHistory> runs) {
  std::string names;
  std::set<std::string_view> other_fields;
  for (const RunHistory& run : runs) {
    append_item(names, fmt::format(R"({{"name":{},"marks":{}}})", script_string(run.name),
                                   marks_json(run)));
    for (const auto& series : run.series) other_fields.insert(series.first);
  }
  std::string charts;
  for (const ChartKind& kind : kMainCharts) {
    append_chart(kind, true, runs, charts);
    other_fields.erase(kind.field);
  }
  for (const std::string_view field : other_fields) {
    const bool is_size = field.starts_with("bytes_") || field.ends_with("_bytes");
    append_chart({field, field, "linear", is_size ? "bytes" : ""}, false, runs, charts);
  }
  // Markup can only be inside strings, and must not end the script element.
  std::string json;
  for (const char byte : fmt::format(R"({{"runs":[{}],"charts":[{}]}})", names, charts)) {
    const bool is_markup = byte == '<' || byte == '>' || byte == '&';
    json += is_markup ? fmt::format("\\u{:04x}", int{byte}) : std::string(1, byte);
  }
  return json;
}

}  // namespace lockstep
