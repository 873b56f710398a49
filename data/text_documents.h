#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "core/text_file.h"

namespace lockstep {

using UseText = std::function<void(int64_t line, std::string_view text)>;

// A separator of one punctuation mark, once or repeated ("%", "---"), counts only alone on its
// line; any other counts anywhere.
bool counts_only_alone(std::string_view separator);

// Passes on each document of a text file that is not blank, with its first line, and returns how
// many separators it met. Without a separator the file is one document, as it is but for the kind
// of line ending. Separated documents begin and end at a line with text.
int64_t read_text_documents(LineReader& lines, const std::optional<std::string>& separator,
                            const UseText& use);

}  // namespace lockstep
