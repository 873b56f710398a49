#include <algorithm>
#include <array>
#include <charconv>

#include "core/error.h"
#include "core/text.h"
#include "data/tokenizer/json_document.h"
#include "data/tokenizer/pipeline.h"
#include "data/tokenizer/unicode_versions.h"

namespace lockstep {
namespace {

constexpr size_t kMostSteps = 64;
constexpr size_t kLongestAddedToken = 4096;
constexpr std::string_view kByteLevelWords =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
// Unicode 17's numerals too, which the library's Digits knows and its patterns do not.
constexpr std::string_view kNumeral = R"([\p{N}\x{11DE0}-\x{11DE9}\x{16FF4}-\x{16FF6}])";

// One object of the file, and what to call it in messages.
class Component {
 public:
  Component(const nlohmann::json& value, std::string_view role) : value_(value), role_(role) {}

  const nlohmann::json& operator[](std::string_view key) const {
    return member_or_null(value_, key);
  }
  bool has(std::string_view key) const { return !(*this)[key].is_null(); }
  std::string type() const { return text("type"); }

  std::string text(std::string_view key) const {
    if (!(*this)[key].is_string()) refuse_member(key);
    return (*this)[key].get<std::string>();
  }

  bool flag(std::string_view key, bool otherwise = false) const {
    if (!has(key)) return otherwise;
    if (!(*this)[key].is_boolean()) refuse_member(key);
    return (*this)[key].get<bool>();
  }

  std::vector<Component> list(std::string_view key, std::string_view role) const {
    if (!(*this)[key].is_array()) refuse_member(key);
    std::vector<Component> items;
    for (const nlohmann::json& item : (*this)[key]) items.emplace_back(item, role);
    return items;
  }

  size_t choice(std::string_view key, std::span<const std::string_view> names) const {
    const auto name = std::ranges::find(names, text(key));
    if (name == names.end()) refuse_member(key);
    return name - names.begin();
  }

  Pattern pattern() const {
    const Component inner((*this)["pattern"], "pattern");
    return inner.has("Regex") ? Pattern::regex(inner.text("Regex"))
                              : Pattern::literal(inner.text("String"));
  }

  // Itself, or the members of a Sequence.
  void flatten(std::string_view list_key, std::vector<Component>& steps) const {
    if (value_.is_null()) return;
    if (type() == "Sequence") {
      for (const Component& step : list(list_key, role_)) step.flatten(list_key, steps);
      return;
    }
    if (steps.size() == kMostSteps) refuse("the {} has more than {} steps", role_, kMostSteps);
    steps.push_back(*this);
  }

  [[noreturn]] void refuse_member(std::string_view key) const {
    if (!has(key)) refuse("the {} has no \"{}\"", role_, key);
    refuse("the {}'s \"{}\": {:.100} is not supported", role_, key, printable((*this)[key].dump()));
  }

  [[noreturn]] void refuse_type(std::string_view known) const {
    refuse("the {} \"{:.100}\" is not supported, only {}", role_, printable(type()), known);
  }

 private:
  const nlohmann::json& value_;
  std::string_view role_;
};

std::vector<Component> steps_of(const Component& file, std::string_view key,
                                std::string_view list_key) {
  std::vector<Component> steps;
  Component(file[key], key).flatten(list_key, steps);
  return steps;
}

NormalizerStep normalizer_step(const Component& step) {
  if (step.type() == "NFC") return Normalize{};
  if (step.type() == "NFKC") return Normalize{{.compatible = true}};
  if (step.type() == "NFD") return Normalize{{.composes = false}};
  if (step.type() == "NFKD") return Normalize{{.composes = false, .compatible = true}};
  if (step.type() == "Lowercase") return Lowercase{};
  if (step.type() == "Strip") return Strip{step.flag("strip_left"), step.flag("strip_right")};
  if (step.type() == "Prepend") return Prepend{step.text("prepend")};
  if (step.type() == "Replace") return Replace{step.pattern(), step.text("content")};
  step.refuse_type("NFC, NFD, NFKC, NFKD, Lowercase, Prepend, Replace, Strip and Sequence");
}

std::string_view prepend_scheme(const Component& metaspace) {
  constexpr std::array<std::string_view, 3> kSchemes = {"always", "first", "never"};
  if (!metaspace.flag("add_prefix_space", true)) return "never";
  if (!metaspace.has("prepend_scheme")) return "always";
  return kSchemes.at(metaspace.choice("prepend_scheme", kSchemes));
}

void add_word_steps(const Component& step, std::vector<WordStep>& steps) {
  constexpr std::array<std::string_view, 5> kBehaviors = {
      "Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"};
  if (step.type() == "ByteLevel") {
    if (step.flag("add_prefix_space", true)) steps.emplace_back(LeadingSpace{" "});
    if (step.flag("use_regex", true))
      steps.emplace_back(SplitStep{Pattern::regex(kByteLevelWords)});
    steps.emplace_back(ToByteAlphabet{});
  } else if (step.type() == "Split") {
    const auto behavior = static_cast<SplitStep::Behavior>(step.choice("behavior", kBehaviors));
    steps.emplace_back(SplitStep{step.pattern(), behavior, step.flag("invert")});
  } else if (step.type() == "Digits") {
    steps.emplace_back(SplitStep{Pattern::regex(kNumeral), step.flag("individual_digits")
                                                               ? SplitStep::Behavior::isolated
                                                               : SplitStep::Behavior::contiguous});
  } else if (step.type() == "Punctuation") {
    const size_t behavior = step.has("behavior") ? step.choice("behavior", kBehaviors) : 1;
    steps.emplace_back(
        SplitStep{Pattern::regex(punctuation_class()), static_cast<SplitStep::Behavior>(behavior)});
  } else if (step.type() == "Whitespace") {
    const std::string words = fmt::format(R"([{0}]+|[^{0}\s]+)", kWordMembers);
    steps.emplace_back(SplitStep{Pattern::regex(words), SplitStep::Behavior::removed, true});
  } else if (step.type() == "WhitespaceSplit" || step.type() == "BertPreTokenizer") {
    steps.emplace_back(SplitStep{Pattern::regex(R"(\s)"), SplitStep::Behavior::removed});
    if (step.type() == "BertPreTokenizer")
      steps.emplace_back(SplitStep{Pattern::regex(punctuation_class())});
  } else if (step.type() == "CharDelimiterSplit") {
    steps.emplace_back(
        SplitStep{Pattern::literal(step.text("delimiter")), SplitStep::Behavior::removed});
  } else if (step.type() == "Metaspace") {
    const std::string space = step.text("replacement");
    const std::string_view scheme = prepend_scheme(step);
    steps.emplace_back(Replace{Pattern::literal(" "), space});
    if (scheme != "never") steps.emplace_back(LeadingSpace{space, scheme == "first"});
    if (step.flag("split", true))
      steps.emplace_back(SplitStep{Pattern::literal(space), SplitStep::Behavior::with_next});
  } else {
    step.refuse_type(
        "BertPreTokenizer, ByteLevel, CharDelimiterSplit, Digits, Metaspace, Punctuation, Split, "
        "Whitespace, WhitespaceSplit and Sequence");
  }
}

void read_model(const Component& model, BpeDefinition& bpe) {
  // Early files name no type; of the other kinds only they lack merges.
  if (model.has("type") && model.type() != "BPE") model.refuse_type("BPE");
  if (!model["merges"].is_array()) refuse("the model has no \"merges\"; only BPE is supported");
  if (bpe.vocab.empty()) model.refuse_member("vocab");
  if (model.has("dropout") && model["dropout"] != 0) model.refuse_member("dropout");
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (model.has(affix) && !model.text(affix).empty()) model.refuse_member(affix);
  }
  if (model.has("unk_token")) bpe.unk_token = model.text("unk_token");
  bpe.fuse_unk = model.flag("fuse_unk");
  bpe.byte_fallback = model.flag("byte_fallback");
  bpe.ignore_merges = model.flag("ignore_merges");
}

AddedToken added_token(const Component& token) {
  if (token.text("content").size() > kLongestAddedToken)
    refuse("an added token is longer than {} bytes", kLongestAddedToken);
  return {.content = token.text("content"),
          .special = token.flag("special"),
          .normalized = token.flag("normalized", !token.flag("special")),
          .single_word = token.flag("single_word"),
          .lstrip = token.flag("lstrip"),
          .rstrip = token.flag("rstrip")};
}

void read_post_processor(const Component& step, PipelineDefinition& definition) {
  // It only moves offsets.
  if (step.type() == "ByteLevel") return;
  if (step.type() != "TemplateProcessing")
    step.refuse_type("ByteLevel, TemplateProcessing and Sequence");
  bool after_text = false;
  for (const Component& piece : step.list("single", "post_processor")) {
    if (piece.has("Sequence") && !std::exchange(after_text, true)) continue;
    const std::string name = Component(piece["SpecialToken"], "post_processor").text("id");
    const nlohmann::json& ids = member_or_null(member_or_null(step["special_tokens"], name), "ids");
    if (!ids.is_array()) step.refuse_member("special_tokens");
    for (const nlohmann::json& id : ids) {
      if (!id.is_number_unsigned() || id.get<uint64_t>() > INT32_MAX)
        step.refuse_member("special_tokens");
      std::optional<int32_t>& slot = after_text ? definition.last_id : definition.first_id;
      if (slot) refuse("a post_processor that adds two tokens on one side is not supported");
      slot = id.get<int32_t>();
    }
  }
}

void read_decoder(const Component& step, Decoding& decoding) {
  if (step.type() == "ByteLevel") {
    decoding.byte_alphabet = true;
  } else if (step.type() == "ByteFallback") {
    decoding.spelt_bytes = true;
  } else if (step.type() == "Replace") {
    decoding.replacements.push_back(normalizer_step(step));
  } else if (step.type() == "Metaspace") {
    decoding.replacements.emplace_back(Replace{Pattern::literal(step.text("replacement")), " "});
    decoding.leading_spaces = prepend_scheme(step) == "never" ? 0 : 1;
  } else if (step.type() == "Strip") {
    if (step.text("content") != " ") step.refuse_member("content");
    if (step["start"] != 0 && step["start"] != 1) step.refuse_member("start");
    if (step["stop"] != 0) step.refuse_member("stop");
    decoding.leading_spaces = step["start"].get<int>();
  } else if (step.type() != "Fuse") {
    step.refuse_type("ByteLevel, ByteFallback, Fuse, Metaspace, Replace, Strip and Sequence");
  }
}

}  // namespace

std::vector<AddedToken> parse_listed_tokens(std::string_view config_text) {
  const nlohmann::json config = parse_json_document(config_text);
  const nlohmann::json& listed = member_or_null(config, "added_tokens_decoder");
  std::vector<AddedToken> tokens;
  if (!listed.is_object()) return tokens;
  for (const auto& [id, token] : listed.get_ref<const nlohmann::json::object_t&>()) {
    AddedToken& added = tokens.emplace_back(added_token({token, "added token"}));
    if (std::from_chars(id.data(), id.data() + id.size(), added.id).ec != std::errc())
      refuse("added_tokens_decoder has \"{:.40}\" for an id", printable(id));
  }
  std::ranges::sort(tokens, {}, &AddedToken::id);
  return tokens;
}

PipelineDefinition parse_tokenizer_json(std::string_view text,
                                        const std::function<void(nlohmann::json&)>& rewrite) {
  PipelineDefinition definition;
  nlohmann::json root = parse_json_document(text, &definition.model);
  if (rewrite) rewrite(root);
  const Component file(root, "file");
  if (!file["model"].is_object()) file.refuse_member("model");
  read_model({file["model"], "model"}, definition.model);
  if (file.has("added_tokens")) {
    for (const Component& token : file.list("added_tokens", "added token"))
      definition.added_tokens.push_back(added_token(token));
  }
  for (const Component& step : steps_of(file, "normalizer", "normalizers"))
    definition.normalizer.push_back(normalizer_step(step));
  std::vector<WordStep>& word_steps = definition.pre_tokenizer;
  for (const Component& step : steps_of(file, "pre_tokenizer", "pretokenizers")) {
    add_word_steps(step, word_steps);
    // A tokenizer that was saved with no decoder is decoded by undoing its pre-tokenizer.
    if (!file.has("decoder") && (step.type() == "ByteLevel" || step.type() == "Metaspace"))
      read_decoder(step, definition.decoding);
  }
  for (const Component& step : steps_of(file, "post_processor", "processors"))
    read_post_processor(step, definition);
  for (const Component& step : steps_of(file, "decoder", "decoders"))
    read_decoder(step, definition.decoding);
  definition.decoding.spelt_bytes |= definition.model.byte_fallback;
  if (!word_steps.empty() && std::holds_alternative<ToByteAlphabet>(word_steps.back()) &&
      !definition.model.byte_fallback) {
    word_steps.pop_back();
    definition.model.takes_bytes = true;
  }
  return definition;
}

}  // namespace lockstep
