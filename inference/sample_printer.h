#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "data/tokenizer.h"
#include "inference/generation/generator.h"
#include "inference/stop_texts.h"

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
