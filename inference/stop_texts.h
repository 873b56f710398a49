#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep {

// Passes a stream of text on up to the first of some stop texts, holding back what may yet turn out
// to begin one.
class StopTexts {
 public:
  // None is empty.
  explicit StopTexts(std::vector<std::string> stops) : stops_(std::move(stops)) {}

  std::string push(std::string_view text);
  // What was held back.
  std::string finish() { return std::exchange(held_, {}); }
  bool stopped() const { return stopped_; }

 private:
  std::vector<std::string> stops_;
  std::string held_;
  bool stopped_ = false;
};

}  // namespace lockstep
