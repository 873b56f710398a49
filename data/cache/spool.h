#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <system_error>
#include <utility>
#include <vector>

#include "core/file.h"

namespace lockstep {

// A new file in `folder` that only this user can read, under a name that no other process has.
File create_unique_file(const std::filesystem::path& folder);

// Bytes that are only appended to. They move to a file once they outgrow a buffer.
class Spool {
 public:
  // Into a file in `folder` that has no name, so that a killed process leaves nothing behind.
  explicit Spool(std::filesystem::path folder) : folder_(std::move(folder)) {}
  explicit Spool(File file) : file_(std::move(file)) {}

  void append(std::span<const std::byte> bytes);
  void append(int64_t number) { append(std::as_bytes(std::span(&number, 1))); }
  int64_t size() const { return written_ + std::ssize(buffer_); }
  // Passes on all the bytes, `block_bytes` at a time.
  void read_back(int64_t block_bytes,
                 const std::function<void(std::span<const std::byte>)>& use) const;
  // The file, with everything in it.
  File& flush();

 private:
  std::filesystem::path folder_;
  std::optional<File> file_;
  std::vector<std::byte> buffer_;
  int64_t written_ = 0;
};

// Removes what a failure would leave of a file that is renamed once it is complete.
class PartialFile {
 public:
  explicit PartialFile(std::filesystem::path path) : path_(std::move(path)) {}
  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;
  ~PartialFile() {
    std::error_code it_was_published;
    std::filesystem::remove(path_, it_was_published);
  }

 private:
  std::filesystem::path path_;
};

}  // namespace lockstep
