#include <nlohmann/json.hpp>

#include "core/json.h"
#include "selfcheck/report.h"

namespace lockstep {

NLOHMANN_JSON_SERIALIZE_ENUM(CheckVerdict, {{CheckVerdict::failed, "failed"},
                                            {CheckVerdict::passed, "passed"},
                                            {CheckVerdict::skipped, "skipped"}})
NLOHMANN_JSON_SERIALIZE_ENUM(RateUnit, {{RateUnit::flops, "FLOP/s"}, {RateUnit::bytes, "B/s"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Check, group, name, dtype, verdict, error, detail)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Speed, name, dtype, unit, rate, ceiling)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankReport, host, device, peak_bf16_flops, checks, speeds)

namespace {

constexpr int kFormat = 1;

}  // namespace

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
