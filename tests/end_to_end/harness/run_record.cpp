#include "tests/end_to_end/harness/run_record.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/file.h"

namespace lockstep::testing {
namespace {

constexpr double kRounding = 1e-5;

double distance(const std::vector<float>& a, const std::vector<float>& b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += std::pow(double{a[i]} - b.at(i), 2);
  return std::sqrt(sum);
}

}  // namespace

std::string RunRecord::read(const std::filesystem::path& file) const {
  return read_file(folder_ / file, int64_t{1} << 28);
}

nlohmann::json RunRecord::json(const std::filesystem::path& file) const {
  return nlohmann::json::parse(read(file));
}

nlohmann::json RunRecord::json_lines(const std::filesystem::path& file) const {
  nlohmann::json lines = nlohmann::json::array();
  if (!std::filesystem::exists(folder_ / file)) return lines;
  const std::string text = read(file);
  size_t start = 0;
  for (size_t end = text.find('\n'); end != std::string::npos; end = text.find('\n', start)) {
    lines.push_back(nlohmann::json::parse(text.substr(start, end - start)));
    start = end + 1;
  }
  return lines;
}

std::vector<double> RunRecord::metric(const std::string& field) const {
  std::vector<double> values;
  for (nlohmann::json& line : json_lines("metrics.jsonl")) {
    const nlohmann::json& value = line[field];
    if (value.is_boolean()) {
      values.push_back(value.get<bool>() ? 1 : 0);
    } else {
      values.push_back(value.is_null() ? std::nan("") : value.get<double>());
    }
  }
  return values;
}

int64_t RunRecord::steps_logged() const {
  return static_cast<int64_t>(json_lines("metrics.jsonl").size());
}

std::vector<int64_t> RunRecord::event_steps(std::string_view kind) const {
  std::vector<int64_t> steps;
  for (const nlohmann::json& event : json_lines("events.jsonl")) {
    if (event.at("kind").get<std::string>() == kind) steps.push_back(event.at("step"));
  }
  return steps;
}

double RunRecord::summary_number(const std::string& field) const {
  return json("summary.json").at(field);
}

std::string RunRecord::weights_hash() const { return json("summary.json").at("weights_hash"); }

Weights RunRecord::weights() const {
  const std::string bytes = read("model/model.safetensors");
  uint64_t header_size = 0;
  bytes.copy(reinterpret_cast<char*>(&header_size), sizeof header_size);
  nlohmann::json header = nlohmann::json::parse(bytes.substr(sizeof header_size, header_size));
  header.erase("__metadata__");
  Weights tensors;
  for (const auto& [name, entry] : header.items()) {
    require(entry.at("dtype") == "F32", "{} is not in fp32", name);
    const auto [begin, end] = entry.at("data_offsets").get<std::pair<size_t, size_t>>();
    std::vector<float>& values = tensors[name];
    values.resize((end - begin) / sizeof(float));
    bytes.copy(reinterpret_cast<char*>(values.data()), end - begin,
               sizeof header_size + header_size + begin);
  }
  return tensors;
}

void expect_matches(const RunRecord& run, const RunRecord& reference) {
  ASSERT_GT(reference.steps_logged(), 0);
  ASSERT_EQ(run.metric("tokens"), reference.metric("tokens"));
  for (const char* field : {"loss", "grad_norm"}) {
    const std::vector<double> got = run.metric(field);
    const std::vector<double> wanted = reference.metric(field);
    for (size_t i = 0; i < wanted.size(); ++i) {
      EXPECT_NEAR(got[i], wanted[i], kRounding * wanted[i]) << field << " at step " << i + 1;
    }
  }
  const Weights got = run.weights();
  const Weights wanted = reference.weights();
  ASSERT_EQ(got.size(), wanted.size());
  for (const auto& [name, values] : wanted) {
    ASSERT_EQ(got.at(name).size(), values.size()) << name;
    const double size = distance(values, std::vector<float>(values.size()));
    EXPECT_LE(distance(got.at(name), values), kRounding * size) << name;
  }
}

}  // namespace lockstep::testing
