#pragma once

#include <string>

#include "data/tokenizer/tokenizer_files.h"

namespace lockstep {

// `name` is "bytes", a tokenizer.json under any name, or a folder that holds one.
TokenizerFiles read_tokenizer_files(const std::string& name);

// Of the contents of those files, so of the chat template too. It parses nothing, and is the same
// for every `name` that cannot be read.
std::string tokenizer_hash(const std::string& name);

}  // namespace lockstep
