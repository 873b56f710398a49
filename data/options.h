#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace lockstep {

enum class Packing : uint8_t { automatic, split, whole, none };
enum class Overlong : uint8_t { split, truncate, drop };

struct SourceOptions {
  std::string path;  // absolute; may be a glob
};

struct DataOptions {
  std::vector<SourceOptions> train;
  std::vector<SourceOptions> valid;
  std::string tokenizer = "bytes";  // or the path of a tokenizer.json
  int64_t seq_len = 1024;
  Packing packing = Packing::automatic;
  Overlong overlong = Overlong::split;
  bool shuffle = true;
  std::optional<std::string> separator;
  std::string text_field = "text";
  std::optional<std::string> bos_token;
  std::optional<std::string> eos_token;
};

}  // namespace lockstep
