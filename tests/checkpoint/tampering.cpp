#include "tests/checkpoint/tampering.h"

#include "checkpoint/catalog.h"
#include "checkpoint/manifest.h"
#include "core/file.h"

namespace lockstep::testing {

namespace fs = std::filesystem;

std::string contents_of(const fs::path& file) { return read_file(file, 1 << 30); }

std::map<fs::path, std::string> snapshot(const fs::path& folder) {
  std::map<fs::path, std::string> files;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    files[entry.path()] = entry.is_regular_file() ? contents_of(entry.path()) : "";
  }
  return files;
}

std::set<std::string> names_in(const fs::path& folder) {
  std::set<std::string> names;
  for (const auto& entry : fs::directory_iterator(folder)) names.insert(entry.path().filename());
  return names;
}

void invert_byte(const fs::path& file, int64_t offset) {
  File bytes = File::update(file);
  std::byte value{};
  bytes.read_exactly(offset, {&value, 1});
  value = ~value;
  bytes.seek(offset);
  bytes.write({&value, 1});
}

void invert_last_byte(const fs::path& file) { invert_byte(file, File::open(file).size() - 1); }

void replace_text(const fs::path& file, const std::string& from, const std::string& to) {
  std::string text = contents_of(file);
  replace_file(file, text.replace(text.find(from), from.size(), to));
}

void fill_disk_for(const fs::path& run, int64_t step, int rank) {
  const fs::path partial = Catalog(run).partial_path_of(step);
  make_folders(partial);
  fs::create_symlink("/dev/full", partial / shard_name(rank));
}

}  // namespace lockstep::testing
