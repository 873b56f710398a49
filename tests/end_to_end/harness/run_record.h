#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::testing {

using Weights = std::map<std::string, std::vector<float>>;

// A run folder as an outside program reads it. Every call reads the files again.
class RunRecord {
 public:
  explicit RunRecord(std::filesystem::path folder) : folder_(std::move(folder)) {}

  const std::filesystem::path& folder() const { return folder_; }

  // One field of every line of metrics.jsonl: NaN where null or absent, 0 or 1 for a flag.
  std::vector<double> metric(const std::string& field) const;
  // Safe while the run is going on.
  int64_t steps_logged() const;
  // The steps of the events of one kind.
  std::vector<int64_t> event_steps(std::string_view kind) const;
  double summary_number(const std::string& field) const;
  std::string weights_hash() const;
  // Those of model/, which must be in fp32.
  Weights weights() const;

  // For the rest, with <nlohmann/json.hpp>.
  nlohmann::json json(const std::filesystem::path& file) const;
  // An array; empty if the file is missing. Leaves out a last line that is still being written.
  nlohmann::json json_lines(const std::filesystem::path& file) const;

 private:
  std::string read(const std::filesystem::path& file) const;

  std::filesystem::path folder_;
};

// Loss and pre-clip norm at every step, and the final weights, agree to fp32 rounding.
void expect_matches(const RunRecord& run, const RunRecord& reference);

}  // namespace lockstep::testing
