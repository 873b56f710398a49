#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "job/world.h"

namespace lockstep {

enum class CheckVerdict : uint8_t { skipped, passed, failed };  // of several ranks, the last counts

struct Check {
  std::string group;
  std::string name;
  std::string dtype;
  CheckVerdict verdict = CheckVerdict::passed;
  double error = 0;    // the largest, as a share of the error allowed
  std::string detail;  // why it failed or was skipped
};

enum class RateUnit : uint8_t { flops, bytes };

struct Speed {
  std::string name;
  std::string dtype;
  RateUnit unit = RateUnit::flops;
  double rate = 0;     // a second
  double ceiling = 0;  // of a large matmul or copy on the same device
};

struct RankReport {
  std::string host;
  std::string device;
  double peak_bf16_flops = 0;  // what MFU is a share of; 0 if unknown or if nothing was timed
  std::vector<Check> checks;
  std::vector<Speed> speeds;
};

// By rank.
using Report = std::vector<RankReport>;

// Collective.
Report gather_report(const RankReport& mine, World& world);

bool passed(const Report& report);

// "kernel rope in bf16"
std::string title_of(const Check& check);

// One line, which has the result under the key "check" or "speed".
std::string result_as_json(const Check& check);
std::string result_as_json(const Speed& speed);

std::string report_as_json(const Report& report);
// Shows each check's worst rank, and each speed's slowest.
std::string report_as_text(const Report& report);

}  // namespace lockstep
