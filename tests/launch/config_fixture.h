#pragma once

#include <string>
#include <vector>

#include "launch/config/load_config.h"
#include "tests/hub/model_fixture.h"

namespace lockstep::testing {

// Three lines, so a test's own text begins on line 4.
inline constexpr const char* kBaseConfig =
    "model: {hidden_size: 32, num_hidden_layers: 2, num_attention_heads: 4}\n"
    "data: {train: [corpus/*.txt], seq_len: 16}\n"
    "train: {steps: 10}\n";

class ConfigTest : public ::testing::Test {
 protected:
  Config load(const std::string& yaml, const std::vector<std::string>& overrides = {}) const {
    return load_config(scratch.write("job.yaml", yaml), overrides);
  }
  Config load_base(const std::vector<std::string>& overrides = {}) const {
    return load(kBaseConfig, overrides);
  }
  void expect_bad_file(const std::string& yaml, std::initializer_list<std::string> parts) const {
    expect_refused([&] { load(yaml); }, parts);
  }
  void expect_bad_lines(const std::string& lines, std::initializer_list<std::string> parts) const {
    expect_bad_file(kBaseConfig + lines, parts);
  }
  void expect_bad_set(const std::vector<std::string>& overrides,
                      std::initializer_list<std::string> parts) const {
    expect_refused([&] { load_base(overrides); }, parts);
  }

  ScratchFolder scratch;
};

}  // namespace lockstep::testing
