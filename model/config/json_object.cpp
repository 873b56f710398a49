#include "model/config/json_object.h"

#include <array>
#include <nlohmann/json.hpp>
#include <set>

#include "core/error.h"
#include "core/lfs_pointer.h"
#include "core/text_file.h"

namespace lockstep {
namespace {

using nlohmann::json;

constexpr int kMostDepth = 32;
constexpr int64_t kMostFileBytes = 16 << 20;

// A pass of its own that keeps nothing: the library's filtering parser is quadratic in what it
// keeps.
void check_structure(std::string_view text, const std::filesystem::path& file) {
  std::array<std::set<std::string>, kMostDepth + 1> keys_by_depth;
  std::ignore = json::parse(text, [&](int depth, json::parse_event_t event, const json& parsed) {
    if (depth >= kMostDepth) refuse("{} is nested more than {} deep", file.string(), kMostDepth);
    if (event == json::parse_event_t::object_start) keys_by_depth.at(depth + 1).clear();
    if (event == json::parse_event_t::key &&
        !keys_by_depth.at(depth).insert(parsed.get<std::string>()).second) {
      refuse("{} has the key {} twice", file.string(), parsed.dump());
    }
    return false;
  });
}

}  // namespace

json parse_json_object(std::string_view text, const std::filesystem::path& file) {
  try {
    check_structure(text, file);
  } catch (const json::exception& error) {
    const std::string_view reason = error.what();
    refuse("{} is not valid JSON:{:.200}", file.string(), reason.substr(reason.find(']') + 1));
  }
  json object = json::parse(text);
  if (!object.is_object()) refuse("{} does not hold a JSON object", file.string());
  return object;
}

json read_json_object(const std::filesystem::path& file) {
  refuse_lfs_pointer(file);
  return parse_json_object(read_text_file(file, kMostFileBytes), file);
}

}  // namespace lockstep
