#include "selfcheck/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <tuple>

#include "core/json.h"
#include "core/text.h"

namespace lockstep {
namespace {

template <typename Item>
struct OfRank {
  Item item;
  size_t rank;
};

std::string row_of(const Check& check) { return check.group + ' ' + check.name; }
std::string row_of(const Speed& speed) { return speed.name; }

bool is_worse(const Check& a, const Check& b) {
  return std::tie(a.verdict, a.error) > std::tie(b.verdict, b.error);
}
bool is_worse(const Speed& a, const Speed& b) { return a.rate < b.rate; }

// The worst of each row and type over the ranks.
template <typename Item>
std::vector<OfRank<Item>> worst(const Report& report, std::vector<Item> RankReport::*items) {
  std::vector<OfRank<Item>> found;
  for (size_t rank = 0; rank < report.size(); ++rank) {
    for (const Item& item : report[rank].*items) {
      const auto same = std::ranges::find_if(found, [&](const OfRank<Item>& other) {
        return other.item.dtype == item.dtype && row_of(other.item) == row_of(item);
      });
      if (same == found.end()) {
        found.push_back({item, rank});
      } else if (is_worse(item, same->item)) {
        *same = {item, rank};
      }
    }
  }
  return found;
}

std::string cell_of(const Check& check) {
  if (check.verdict == CheckVerdict::passed) return fmt::format("ok {:.2f}", check.error);
  return check.verdict == CheckVerdict::failed ? "FAILED" : "skipped";
}

std::string cell_of(const Speed& speed) {
  const bool flops = speed.unit == RateUnit::flops;
  return fmt::format("{:.4g} {} {:3.0f}%", speed.rate / (flops ? 1e12 : 1e9),
                     flops ? "TFLOP/s" : "GB/s", 100 * speed.rate / speed.ceiling);
}

// A column for each type.
template <typename Item>
std::string table(std::string_view heading, const std::vector<OfRank<Item>>& items, int width) {
  constexpr std::string_view kTypes[] = {"fp32", "bf16", "fp16"};
  const auto line = [&](std::string_view label, const auto& cell) {
    std::string text = fmt::format("{:<42}", label);
    for (const std::string_view dtype : kTypes) text += fmt::format("{:>{}}", cell(dtype), width);
    return text.substr(0, text.find_last_not_of(' ') + 1) + '\n';
  };
  std::string text = '\n' + line(heading, [](std::string_view dtype) { return dtype; });
  std::vector<std::string> shown;
  for (const OfRank<Item>& first : items) {
    const std::string row = row_of(first.item);
    if (std::ranges::find(shown, row) != shown.end()) continue;
    shown.push_back(row);
    text += line("  " + row, [&](std::string_view dtype) {
      const auto found = std::ranges::find_if(items, [&](const OfRank<Item>& each) {
        return each.item.dtype == dtype && row_of(each.item) == row;
      });
      return found == items.end() ? std::string() : cell_of(found->item);
    });
  }
  return text;
}

std::string conclusion(const std::vector<OfRank<Check>>& checks) {
  std::string text = "\n";
  const auto list = [&](CheckVerdict verdict, std::string_view word) {
    int count = 0;
    for (const auto& [check, rank] : checks) {
      if (check.verdict != verdict) continue;
      text += fmt::format("{} {} on rank {}: {}\n", word, title_of(check), rank, check.detail);
      ++count;
    }
    return count;
  };
  const int skipped = list(CheckVerdict::skipped, "skipped");
  const int failed = list(CheckVerdict::failed, "FAILED");
  return text + fmt::format("{} passed, {} failed, {} skipped\n",
                            std::ssize(checks) - skipped - failed, failed, skipped);
}

constexpr int kFormat = 1;

}  // namespace

bool passed(const Report& report) {
  return std::ranges::none_of(report, [](const RankReport& rank) {
    return std::ranges::count(rank.checks, CheckVerdict::failed, &Check::verdict) > 0;
  });
}

std::string title_of(const Check& check) { return row_of(check) + " in " + check.dtype; }

std::string report_as_text(const Report& report) {
  std::string text;
  for (size_t rank = 0; rank < report.size(); ++rank) {
    text += fmt::format("rank {} on {}: {}\n", rank, report[rank].host, report[rank].device);
  }
  const auto checks = worst(report, &RankReport::checks);
  text += table("largest error, as a share of the allowed", checks, 10);
  const auto speeds = worst(report, &RankReport::speeds);
  if (!speeds.empty()) text += table("speed, and its share of the ceiling", speeds, 22);
  return printable(text + conclusion(checks));
}

NLOHMANN_JSON_SERIALIZE_ENUM(CheckVerdict, {{CheckVerdict::failed, "failed"},
                                            {CheckVerdict::passed, "passed"},
                                            {CheckVerdict::skipped, "skipped"}})
NLOHMANN_JSON_SERIALIZE_ENUM(RateUnit, {{RateUnit::flops, "FLOP/s"}, {RateUnit::bytes, "B/s"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Check, group, name, dtype, verdict, error, detail)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Speed, name, dtype, unit, rate, ceiling)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankReport, host, device, peak_bf16_flops, checks, speeds)

Report gather_report(const RankReport& mine, World& world) {
  Report report;
  for (const std::string& text : world.all_gather(dump_json(nlohmann::json(mine)))) {
    report.push_back(nlohmann::json::parse(text).get<RankReport>());
  }
  return report;
}

std::string result_as_json(const Check& check) {
  return dump_json(nlohmann::json{{"check", check}}) + '\n';
}
std::string result_as_json(const Speed& speed) {
  return dump_json(nlohmann::json{{"speed", speed}}) + '\n';
}

std::string report_as_json(const Report& report) {
  return dump_json(
             nlohmann::json{{"format", kFormat}, {"passed", passed(report)}, {"ranks", report}}) +
         '\n';
}

}  // namespace lockstep
