#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>

namespace lockstep::testing {

std::string contents_of(const std::filesystem::path& file);
// Every file under a folder, to show that nothing changed.
std::map<std::filesystem::path, std::string> snapshot(const std::filesystem::path& folder);
std::set<std::string> names_in(const std::filesystem::path& folder);

// Doing it twice mends the file.
void invert_byte(const std::filesystem::path& file, int64_t offset);
void invert_last_byte(const std::filesystem::path& file);
void replace_text(const std::filesystem::path& file, const std::string& from,
                  const std::string& to);

// Makes one rank's shard of a coming checkpoint land on a disk with no room.
void fill_disk_for(const std::filesystem::path& run, int64_t step, int rank);

}  // namespace lockstep::testing
