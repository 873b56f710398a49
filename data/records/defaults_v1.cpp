#include "data/records/defaults_v1.h"

#include <algorithm>
#include <array>
#include <initializer_list>
#include <string>
#include <string_view>

#include "core/error.h"
#include "data/records/field_reader.h"

namespace lockstep {
namespace {

[[noreturn]] void refuse_as_then(std::string_view what) {
  refuse("{}, which a run of run.defaults_version 1 does not take", what);
}

const RecordJson* either_field(const RecordJson& object, const char* name, const char* other) {
  const RecordJson* value = find_field(object, name);
  return value != nullptr ? value : find_field(object, other);
}

RecordJson only_fields(const RecordJson& object, std::initializer_list<std::string_view> names) {
  RecordJson kept = RecordJson::object();
  for (const std::string_view name : names) {
    if (const RecordJson* value = find_field(object, name)) kept[std::string(name)] = *value;
  }
  return kept;
}

RecordJson plain_message(const RecordJson& message) {
  for (const char* name : {"tool_calls", "function_call", "reasoning_content"}) {
    const RecordJson* extra = find_field(message, name);
    if (extra != nullptr && !is_blank(*extra))
      refuse_as_then(fmt::format("a message has \"{}\"", name));
  }
  const RecordJson* role = either_field(message, "role", "from");
  const RecordJson* content = either_field(message, "content", "value");
  constexpr std::array kRolesThen = {"system", "user",      "human",   "assistant",
                                     "gpt",    "developer", "ipython", "tool"};
  if (role == nullptr || content == nullptr || content->is_object() ||
      std::ranges::none_of(kRolesThen, [&](const char* known) { return *role == known; })) {
    refuse_as_then("a message is " + shown_value(message));
  }
  if (!content->is_array()) return {{"role", *role}, {"content", *content}};
  std::string joined;
  for (const RecordJson& part : *content) {
    const RecordJson* text = find_field(part, "text");
    if (text == nullptr || !text->is_string()) refuse_as_then("a part is " + shown_value(part));
    joined += text->get_ref<const std::string&>();
  }
  return {{"role", *role}, {"content", joined}};
}

void make_plain(RecordJson& turns) {
  if (turns.is_object()) turns = plain_message(turns);
  if (!turns.is_array()) return;
  for (RecordJson& message : turns) message = plain_message(message);
}

RecordJson weighted_messages(const RecordJson& list) {
  if (!list.is_array()) refuse_as_then("the messages are no list");
  RecordJson plain = RecordJson::array();
  bool has_learnt_reply = false;
  for (const RecordJson& message : list) {
    RecordJson& kept = plain.emplace_back(plain_message(message));
    if (kept["role"] != "assistant" && kept["role"] != "gpt") continue;
    const RecordJson* weight = find_field(message, "weight");
    if (weight == nullptr || *weight == 1) {
      has_learnt_reply = true;
    } else if (*weight == 0 && !has_learnt_reply) {
      kept["weight"] = 0;
    } else {
      refuse_as_then("a reply has the \"weight\" " + shown_value(*weight));
    }
  }
  return plain;
}

RecordJson plain_ids(const RecordJson& object) {
  RecordJson kept = find_field(object, "labels") != nullptr
                        ? only_fields(object, {"input_ids", "labels"})
                        : only_fields(object, {"input_ids", "completion_mask", "assistant_masks"});
  if (!std::ranges::all_of(kept, &RecordJson::is_array))
    refuse_as_then("ids or a mask are no list");
  const RecordJson* mask = find_field(object, "attention_mask");
  if (mask != nullptr && !mask->is_string()) kept["attention_mask"] = *mask;
  return kept;
}

RecordJson plain_replies(const RecordJson& object, RecordKind kind) {
  RecordJson kept = only_fields(object, {"system"});
  if (kind == RecordKind::messages) {
    const RecordJson* list = either_field(object, "messages", "conversations");
    if (list != nullptr) kept["messages"] = weighted_messages(*list);
    return kept;
  }
  RecordJson turns = kind == RecordKind::completion
                         ? only_fields(object, {"prompt", "completion"})
                         : only_fields(object, {"prompt", "chosen", "rejected"});
  if (!turns.contains("prompt") && turns.contains("chosen") && turns["chosen"].is_string()) {
    refuse_as_then("the preference pair has no \"prompt\"");
  }
  for (RecordJson& each : turns) make_plain(each);
  kept.update(turns);
  return kept;
}

}  // namespace

RecordJson as_read_by_defaults_v1(RecordJson object, const DataOptions& options) {
  if (!options.fields.empty()) {
    FieldReader mapped(object, options.fields);
    for (const auto& [field, columns] : options.fields) {
      object[field == "text" ? options.text_field : field] = mapped.take(field).value_or(nullptr);
    }
  }
  const auto has = [&](std::string_view name) { return find_field(object, name) != nullptr; };
  RecordKind kind = options.record_kind;
  if (kind == RecordKind::automatic) {
    if (has("input_ids")) return plain_ids(object);
    kind = has(options.text_field)                   ? RecordKind::text
           : has("chosen") || has("rejected")        ? RecordKind::preference
           : has("messages") || has("conversations") ? RecordKind::messages
           : has("completion")                       ? RecordKind::completion
                                                     : RecordKind::automatic;
    if (kind == RecordKind::automatic) refuse_as_then("the record is of another kind");
  }
  return kind == RecordKind::text ? only_fields(object, {options.text_field})
                                  : plain_replies(object, kind);
}

}  // namespace lockstep
