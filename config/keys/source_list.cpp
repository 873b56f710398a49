#include "config/keys/source_list.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <string>

#include "data/records/field_names.h"

namespace lockstep {
namespace {

FieldColumns read_field_columns(const Setting& setting) {
  if (setting.is_null()) return {};
  if (setting.value.kind != YamlValue::Kind::map) {
    setting.refuse_as_not("a map such as {prompt: question, completion: answer}");
  }
  FieldColumns fields;
  for (const YamlValue& entry : setting.value.items) {
    const Setting field = setting.entry(entry);
    if (std::ranges::count(kRecordFields, entry.key, &RecordField::name) == 0) {
      std::vector<std::string_view> names(kRecordFields.size());
      std::ranges::transform(kRecordFields, names.begin(), &RecordField::name);
      field.refuse_because(fmt::format(
          "is no field of a record; write `FIELD: your column`, where FIELD is one of {}",
          fmt::join(names, ", ")));
    }
    fields[entry.key] = list_of(text()).read(field);
  }
  return fields;
}

std::string field_columns_json(const FieldColumns& fields) {
  std::vector<std::string> entries;
  for (const auto& [field, columns] : fields) {
    const std::string value = columns.empty()       ? "null"
                              : columns.size() == 1 ? json_string(columns[0])
                                                    : list_of(text()).write(columns);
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
    const Setting part = source.entry(entry);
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
  return list_of<SourceOptions>({read_source_entry, source_entry_json});
}

ValueKind<FieldColumns> field_columns() { return {read_field_columns, field_columns_json}; }

}  // namespace lockstep
