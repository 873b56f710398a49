#include "inference/sample_printer.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

namespace lockstep {

SamplePrinter::SamplePrinter(const Tokenizer* tokenizer, std::vector<PromptStyle> prompts,
                             int64_t samples, bool as_json, Print print)
    : tokenizer_(tokenizer),
      prompts_(std::move(prompts)),
      samples_(samples),
      as_json_(as_json),
      print_(std::move(print)) {}

bool SamplePrinter::take(const SampledToken& token) {
  Draft& draft = draft_of(token);
  draft.ids.push_back(token.id);
  if (token.finish != Finish::stop) {
    draft.unprinted += draft.stops.push(
        draft.decoder ? draft.decoder->push(token.id)
                      : fmt::format("{}{}", draft.ids.size() > 1 ? " " : "", token.id));
  }
  const bool goes_on = !token.finish && !draft.stops.stopped();
  if (!goes_on) close(draft, token);
  print_in_order();
  return goes_on;
}

SamplePrinter::Draft& SamplePrinter::draft_of(const SampledToken& token) {
  const int64_t place = token.prompt * samples_ + token.sample;
  if (const auto found = drafts_.find(place); found != drafts_.end()) return found->second;
  const PromptStyle& prompt = prompts_[token.prompt];
  Draft& draft = drafts_.emplace(place, Draft{.stops = StopTexts(prompt.stops)}).first->second;
  if (tokenizer_ != nullptr) draft.decoder.emplace(*tokenizer_, prompt.is_reply);
  if (!as_json_ && std::ssize(prompts_) * samples_ > 1) {
    draft.unprinted = fmt::format("=== prompt {}, sample {}\n", token.prompt + 1, token.sample + 1);
  }
  draft.unprinted += prompt.echo;
  return draft;
}

void SamplePrinter::close(Draft& draft, const SampledToken& last) const {
  if (draft.decoder) draft.unprinted += draft.stops.push(draft.decoder->finish());
  draft.unprinted += draft.stops.finish();
  draft.finished = true;
  if (as_json_) {
    constexpr const char* kFinishNames[] = {"stop", "length", "context"};
    const Finish finish = draft.stops.stopped() ? Finish::stop : last.finish.value_or(Finish::stop);
    nlohmann::ordered_json line = {{"prompt", last.prompt + 1},
                                   {"sample", last.sample + 1},
                                   {"text", nullptr},
                                   {"ids", draft.ids},
                                   {"finish", kFinishNames[static_cast<int>(finish)]},
                                   {"prompt_tokens", prompts_[last.prompt].tokens}};
    if (draft.decoder) line["text"] = draft.unprinted;
    draft.unprinted = line.dump();
  }
  draft.unprinted += '\n';
}

void SamplePrinter::print_in_order() {
  while (!drafts_.empty() && drafts_.begin()->first == printed_) {
    Draft& draft = drafts_.begin()->second;
    if (draft.finished || !as_json_) print_(std::exchange(draft.unprinted, {}));
    if (!draft.finished) return;
    drafts_.erase(drafts_.begin());
    ++printed_;
  }
}

std::string StopTexts::push(std::string_view text) {
  if (stopped_) return {};
  held_ += text;
  size_t end = std::string::npos;
  for (const std::string& stop : stops_) end = std::min(end, held_.find(stop));
  stopped_ = end != std::string::npos;
  if (stopped_) return finish().substr(0, end);

  const auto goes_on_from_end = [&](std::string_view stop) {
    return stop.starts_with(std::string_view(held_).substr(end));
  };
  end = 0;
  while (end < held_.size() && std::ranges::none_of(stops_, goes_on_from_end)) ++end;
  std::string released = held_.substr(0, end);
  held_.erase(0, end);
  return released;
}

}  // namespace lockstep
