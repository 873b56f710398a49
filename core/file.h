#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace lockstep {

// An open file. Every failure throws with the path and the system's reason: InputError when a file
// cannot be opened for reading, Error otherwise.
class File {
 public:
  static File open(const std::filesystem::path& path);
  static File create(const std::filesystem::path& path);
  static File append_to(const std::filesystem::path& path);
  // For reading and writing; makes the file if there is none, and keeps what it holds.
  static File update(const std::filesystem::path& path);

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  const std::filesystem::path& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  int64_t size() const;

  // Fills `buffer` unless the file ends first; returns the count.
  int64_t read(std::span<std::byte> buffer);
  void read_exactly(int64_t offset, std::span<std::byte> buffer) const;
  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  // Moves the place of the next read() or write().
  void seek(int64_t offset);
  void resize(int64_t bytes);
  // Returns once the contents are on the disk.
  void sync() const;

 private:
  File(std::filesystem::path path, int flags);
  [[noreturn]] void fail_to(std::string_view action) const;

  std::filesystem::path path_;
  int descriptor_;
};

// Refuses a file longer than `limit` bytes.
std::string read_file(const std::filesystem::path& path, int64_t limit);
// Nothing if there is no file at `path`.
std::optional<std::string> read_file_if_any(const std::filesystem::path& path, int64_t limit);

// Neither throws: what cannot be looked at counts as absent. A link that leads nowhere is an entry,
// though its path does not exist.
bool path_exists(const std::filesystem::path& path);
bool entry_exists(const std::filesystem::path& path);

// After a crash the file holds either its old contents or all of the new.
void replace_file(const std::filesystem::path& path, std::string_view contents);

// Puts a file's contents, or a folder's entries, on the disk.
void sync_path(const std::filesystem::path& path);

// A rename that survives a crash once it has returned.
void rename_durably(const std::filesystem::path& from, const std::filesystem::path& to);

// `path`, or else the first of path.2, path.3, ... that does not exist.
std::filesystem::path unused_name(const std::filesystem::path& path);

// Removes a file, or a folder with all it holds, if there is one.
void remove_path(const std::filesystem::path& path);

void make_folders(const std::filesystem::path& path);

}  // namespace lockstep
