#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace lockstep {

// Refuses, naming `file`, text that is not one JSON object, repeats a key or is nested too deeply.
nlohmann::json parse_json_object(std::string_view text, const std::filesystem::path& file);

nlohmann::json read_json_object(const std::filesystem::path& file);

}  // namespace lockstep
