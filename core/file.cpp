#include "core/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

#include "core/error.h"
#include "core/progress.h"
#include "core/text.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

std::string system_reason() { return std::generic_category().message(errno); }

template <typename Call>
ssize_t retry_on_eintr(const Call& call) {
  ssize_t result = 0;
  do {
    result = call();
  } while (result < 0 && errno == EINTR);
  if (result > 0) note_progress();
  return result;
}

}  // namespace

File::File(fs::path path, int flags)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
  if (descriptor_ >= 0) return;
  if (flags == O_RDONLY) refuse("cannot read {}: {}", path_.string(), system_reason());
  fail_to("write");
}

File File::open(const fs::path& path) {
  std::error_code open_reports_it;
  if (fs::is_directory(path, open_reports_it)) refuse("{} is a folder, not a file", path.string());
  return {path, O_RDONLY};
}

File File::create(const fs::path& path) { return {path, O_WRONLY | O_CREAT | O_TRUNC}; }
File File::append_to(const fs::path& path) { return {path, O_WRONLY | O_CREAT | O_APPEND}; }
File File::update(const fs::path& path) { return {path, O_RDWR | O_CREAT}; }

File::File(File&& other) noexcept
    : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

// Writers that must know of a late failure call sync().
File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

void File::fail_to(std::string_view action) const {
  const std::string reason = system_reason();
  fail("cannot {} {}: {}", action, path_.string(), reason);
}

int64_t File::size() const {
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0) fail_to("examine");
  return status.st_size;
}

int64_t File::read(std::span<std::byte> buffer) {
  std::span<std::byte> rest = buffer;
  while (!rest.empty()) {
    const auto count =
        retry_on_eintr([&] { return ::read(descriptor_, rest.data(), rest.size()); });
    if (count < 0) fail_to("read");
    if (count == 0) break;
    rest = rest.subspan(count);
  }
  return std::ssize(buffer) - std::ssize(rest);
}

void File::read_exactly(int64_t offset, std::span<std::byte> buffer) const {
  while (!buffer.empty()) {
    const auto count =
        retry_on_eintr([&] { return ::pread(descriptor_, buffer.data(), buffer.size(), offset); });
    if (count < 0) fail_to("read");
    if (count == 0) refuse("{} is cut short: it ends before byte {}", path_.string(), offset + 1);
    buffer = buffer.subspan(count);
    offset += count;
  }
}

void File::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const auto count =
        retry_on_eintr([&] { return ::write(descriptor_, bytes.data(), bytes.size()); });
    if (count < 0) fail_to("write");
    bytes = bytes.subspan(count);
  }
}

void File::seek(int64_t offset) {
  if (::lseek(descriptor_, offset, SEEK_SET) < 0) fail_to("seek in");
}

void File::resize(int64_t bytes) {
  if (retry_on_eintr([&] { return ::ftruncate(descriptor_, bytes); }) != 0) fail_to("write");
}

void File::sync() const {
  if (::fsync(descriptor_) != 0) fail_to("write");
}

std::string read_file(const fs::path& path, int64_t limit) {
  File file = File::open(path);
  std::string contents;
  std::array<char, 65536> block{};
  // By blocks, since a pipe does not know its size.
  while (const int64_t count = file.read(std::as_writable_bytes(std::span(block)))) {
    contents.append(block.data(), count);
    if (std::ssize(contents) > limit) {
      refuse("{} is larger than the limit of {}", path.string(), format_bytes(limit));
    }
  }
  return contents;
}

std::optional<std::string> read_file_if_any(const fs::path& path, int64_t limit) {
  std::error_code absent;
  return fs::is_regular_file(path, absent) ? std::optional(read_file(path, limit)) : std::nullopt;
}

bool path_exists(const fs::path& path) {
  std::error_code absent;
  return fs::exists(path, absent);
}

bool entry_exists(const fs::path& path) {
  std::error_code absent;
  return fs::exists(fs::symlink_status(path, absent));
}

void replace_file(const fs::path& path, std::string_view contents) {
  const fs::path partial = fs::path(path) += ".partial";
  File file = File::create(partial);
  file.write(contents);
  file.sync();
  rename_durably(partial, path);
}

void sync_path(const fs::path& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  // Some file systems cannot sync a folder, and say so with EINVAL.
  const bool synced = descriptor >= 0 && (::fsync(descriptor) == 0 || errno == EINVAL);
  const std::string reason = system_reason();
  if (descriptor >= 0) ::close(descriptor);
  require(synced, "cannot write {}: {}", path.string(), reason);
}

void rename_durably(const fs::path& from, const fs::path& to) {
  std::error_code error;
  fs::rename(from, to, error);
  require(!error, "cannot rename {} to {}: {}", from.string(), to.string(), error.message());
  sync_path(fs::absolute(to).parent_path());
}

fs::path unused_name(const fs::path& path) {
  fs::path name = path;
  for (int number = 2; fs::exists(name); ++number)
    name = fmt::format("{}.{}", path.string(), number);
  return name;
}

void remove_path(const fs::path& path) {
  std::error_code error;
  fs::remove_all(path, error);
  require(!error, "cannot remove {}: {}", path.string(), error.message());
}

void make_folders(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  require(!error, "cannot make the folder {}: {}", path.string(), error.message());
}

}  // namespace lockstep
