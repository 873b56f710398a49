#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "data/tokenizer.h"
#include "inference/generation/generator.h"

namespace lockstep {

// Takes output as it becomes ready, in whole characters.
using Print = std::function<void(std::string_view)>;

// How a prompt's samples turn into text.
struct PromptStyle {
  int64_t tokens = 0;
  bool is_reply = false;
  std::string echo;  // printed before each sample
  std::vector<std::string> stops;
};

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

// Prints samples in the order of their prompts, however they are interleaved: the earliest
// unfinished one as its tokens come, and the others when their turn comes.
class SamplePrinter {
 public:
  // Without a tokenizer, ids stand for text.
  SamplePrinter(const Tokenizer* tokenizer, std::vector<PromptStyle> prompts, int64_t samples,
                bool as_json, Print print);

  // A TokenSink.
  bool take(const SampledToken& token);

 private:
  struct Draft {
    std::optional<StreamDecoder> decoder;
    StopTexts stops;
    std::string unprinted;
    std::vector<int32_t> ids;
    bool finished = false;
  };

  Draft& draft_of(const SampledToken& token);
  void close(Draft& draft, const SampledToken& last) const;
  void print_in_order();

  const Tokenizer* tokenizer_;
  std::vector<PromptStyle> prompts_;
  int64_t samples_;
  bool as_json_;
  Print print_;
  std::map<int64_t, Draft> drafts_;  // by their place in the output
  int64_t printed_ = 0;
};

}  // namespace lockstep
