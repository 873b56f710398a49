#include "config/keys/source_list.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <string>

#include "data/records/field_names.h"

namespace lockstep {
namespace {

Setting entry_of(const Setting& map, const YamlValue& entry) {
  return {map.key + '.' + entry.key, entry, map.locate, map.base};
}

FieldColumns read_field_columns(const Setting& setting) {
  if (setting.is_null()) return {};
  if (setting.value.kind != YamlValue::Kind::map) {
    setting.refuse_as_not("a map such as {prompt: question, completion: answer}");
  }
  FieldColumns fields;
  for (const YamlValue& entry : setting.value.items) {
    const Setting field = entry_of(setting, entry);
    if (std::ranges::count(kRecordFields, entry.key, &RecordField::name) == 0) {
      std::vector<std::string_view> names(kRecordFields.size());
      std::ranges::transform(kRecordFields, names.begin(), &RecordField::name);
      field.refuse_because(fmt::format(
          "is no field of a record; write `FIELD: your column`, where FIELD is one of {}",
          fmt::join(names, ", ")));
    }
    std::vector<std::string>& columns = fields[entry.key];
    for (const Setting& column : field.items()) columns.push_back(column.text());
  }
  return fields;
}

std::string field_columns_json(const FieldColumns& fields) {
  std::vector<std::string> entries;
  for (const auto& [field, columns] : fields) {
    std::vector<std::string> names(columns.size());
    std::ranges::transform(columns, names.begin(), json_string);
    const std::string value = names.empty()       ? "null"
                              : names.size() == 1 ? names[0]
                                                  : fmt::format("[{}]", fmt::join(names, ", "));
    entries.push_back(json_string(field) + ": " + value);
  }
  return fmt::format("{{{}}}", fmt::join(entries, ", "));
}

// A source on the hub becomes a local path once the whole config is known.
std::string read_source_path(const Setting& setting) {
  return setting.value.text.starts_with("hf://") ? setting.text() : setting.path().string();
}

SourceOptions read_source_entry(const Setting& source) {
  if (source.value.kind != YamlValue::Kind::map) return {read_source_path(source)};
  SourceOptions options;
  for (const YamlValue& entry : source.value.items) {
    const Setting part = entry_of(source, entry);
    if (entry.key == "path") {
      options.path = read_source_path(part);
    } else if (entry.key == "fields") {
      options.fields = read_field_columns(part);
    } else if (entry.key != "weight") {
      part.refuse_because("is an unknown key; a source has a path, a weight and fields");
    } else if (!part.is_null()) {
      if (source.key != "data.train") {
        part.refuse_because("has no meaning: validation covers every source once");
      }
      options.weight = part.number(0, 1e18);
    }
  }
  if (options.path.empty()) source.refuse_because("has a source without a path");
  return options;
}

std::string source_entry_json(const SourceOptions& source) {
  if (!source.weight && source.fields.empty()) return json_string(source.path);
  std::string json = R"({"path": )" + json_string(source.path);
  if (source.weight) json += R"(, "weight": )" + number(0, 0).write(*source.weight);
  if (!source.fields.empty()) json += R"(, "fields": )" + field_columns_json(source.fields);
  return json + '}';
}

}  // namespace

ValueKind<std::vector<SourceOptions>> source_list() {
  const auto read = [](const Setting& setting) {
    std::vector<SourceOptions> list;
    for (const Setting& item : setting.items()) list.push_back(read_source_entry(item));
    return list;
  };
  const auto write = [](const std::vector<SourceOptions>& list) {
    std::vector<std::string> entries(list.size());
    std::ranges::transform(list, entries.begin(), source_entry_json);
    return fmt::format("[{}]", fmt::join(entries, ", "));
  };
  return {read, write};
}

ValueKind<FieldColumns> field_columns() { return {read_field_columns, field_columns_json}; }

}  // namespace lockstep
