#include "data/json_record.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/text.h"
#include "core/text_file.h"

namespace lockstep {
namespace {

using nlohmann::json;

[[noreturn]] void refuse_at(const Origin& origin, std::string_view fault) {
  refuse("{}: {}", file_and_line(origin.file, origin.line), printable(fault));
}

std::string shortened(std::string text, size_t limit) {
  if (text.size() > limit) text.replace(limit, std::string::npos, "...");
  return text;
}

// The library's message without its code, its own count of lines or its echo of the input.
std::string_view reason_of(const json::exception& error) {
  std::string_view reason = error.what();
  const size_t dash = reason.find(" - ");
  reason.remove_prefix(dash != std::string_view::npos ? dash + 3 : reason.find("] ") + 2);
  return reason.substr(0, reason.find("; last read"));
}

json parse(std::string_view text, const Origin& origin) {
  try {
    return json::parse(text);
  } catch (const json::parse_error& error) {
    const std::string_view read = text.substr(0, error.byte);
    const std::string_view near = read.substr(read.size() - std::min<size_t>(read.size(), 24));
    refuse_at({origin.file, origin.line + std::ranges::count(read, '\n')},
              fmt::format("the record is not valid JSON after `{}`: {}",
                          near.substr(near.rfind('\n') + 1), reason_of(error)));
  } catch (const json::exception& error) {
    refuse_at(origin,
              "the record is not valid JSON: " + shortened(std::string(reason_of(error)), 80));
  }
}

// Null counts as absent, since table exports write it for a column that a record lacks.
json* field(json& record, const std::string& name) {
  const auto found = record.find(name);
  return found == record.end() || found->is_null() ? nullptr : &*found;
}

std::vector<int32_t> read_ids(const json& list, std::string_view name, int64_t vocab_size,
                              const Origin& origin) {
  if (!list.is_array()) {
    refuse_at(origin, fmt::format("\"{}\" must be a list of token ids, not {}", name,
                                  shortened(list.dump(), 40)));
  }
  std::vector<int32_t> ids;
  ids.reserve(list.size());
  for (const json& id : list) {
    // Table exports write 7 as 7.0. A double holds every id exactly.
    const double value = id.is_number() ? id.get<double>() : NAN;
    const bool whole = value == std::trunc(value);
    const bool known = whole && value >= 0 && value < static_cast<double>(vocab_size);
    if (!known && !(value == kNoTarget && name == "labels")) {
      const std::string fault =
          whole ? fmt::format("outside the model's vocabulary of {} (model.vocab_size)", vocab_size)
                : "not a whole number";
      refuse_at(origin, fmt::format("\"{}\"[{}] is {}, which is {}", name, ids.size(),
                                    shortened(id.dump(), 40), fault));
    }
    ids.push_back(static_cast<int32_t>(value));
  }
  return ids;
}

Record read_tokenized(json& object, int64_t vocab_size, const Origin& origin) {
  Record record;
  record.input_ids = read_ids(object["input_ids"], "input_ids", vocab_size, origin);
  if (const json* labels = field(object, "labels")) {
    record.labels = read_ids(*labels, "labels", vocab_size, origin);
    if (record.labels.size() != record.input_ids.size()) {
      refuse_at(origin, fmt::format("{} labels for {} input_ids; they must align one to one",
                                    record.labels.size(), record.input_ids.size()));
    }
  }
  const json* mask = field(object, "attention_mask");
  if (mask != nullptr && std::find(mask->begin(), mask->end(), 0) != mask->end()) {
    refuse_at(origin,
              "\"attention_mask\" marks padding, which would be trained on; tokenize without "
              "padding, since Lockstep packs rows itself");
  }
  return record;
}

[[noreturn]] void refuse_kind(json& object, const std::string& text_field, const Origin& origin) {
  for (const char* name : {"messages", "chosen", "completion"}) {
    if (field(object, name) != nullptr) {
      refuse_at(origin, fmt::format("records with \"{}\" are not supported yet; give each record "
                                    "\"{}\", or \"input_ids\" and \"labels\"",
                                    name, text_field));
    }
  }
  if (object.contains(text_field)) refuse_at(origin, fmt::format("\"{}\" is null", text_field));
  std::string names;
  for (const auto& item : object.items()) {
    names += fmt::format("{}\"{}\"", names.empty() ? "" : ", ", item.key());
  }
  refuse_at(origin, fmt::format("the record has neither \"{}\" nor \"input_ids\" (it has {}); "
                                "data.text_field names the field that holds the text",
                                text_field, names.empty() ? "no field" : shortened(names, 120)));
}

}  // namespace

Record parse_record(std::string_view json_text, const std::string& text_field, int64_t vocab_size,
                    const Origin& origin) {
  json object = parse(json_text, origin);
  if (field(object, "input_ids") != nullptr) return read_tokenized(object, vocab_size, origin);
  json* text = field(object, text_field);
  if (text == nullptr) refuse_kind(object, text_field, origin);
  if (!text->is_string()) {
    refuse_at(origin, fmt::format("\"{}\" must be a string, not {}", text_field,
                                  shortened(text->dump(), 40)));
  }
  return {.text = std::move(text->get_ref<std::string&>())};
}

bool is_json_object(std::string_view text) { return text.starts_with('{') && json::accept(text); }

}  // namespace lockstep
