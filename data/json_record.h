#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/source.h"

namespace lockstep {

// One document: a text, or ids and perhaps labels.
struct Record {
  std::optional<std::string> text;
  std::vector<int32_t> input_ids;
  std::vector<int32_t> labels;
};

// Refuses, naming `origin`, what is not a record of a known kind with ids below `vocab_size`.
Record parse_record(std::string_view json_text, const std::string& text_field, int64_t vocab_size,
                    const Origin& origin);

bool is_json_object(std::string_view text);

}  // namespace lockstep
