#include "data/cache/spool.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <random>

#include "core/descriptor.h"

namespace lockstep {
namespace {

constexpr size_t kSpoolBufferBytes = size_t{1} << 20;

}  // namespace

File create_unique_file(const std::filesystem::path& folder) {
  std::random_device device;
  while (true) {
    const auto path =
        folder / fmt::format("lockstep-{:08x}{:08x}{:08x}.partial", device(), device(), device());
    const std::string action = "write " + path.string();
    // Private from the first instant: whoever had opened it could go on reading.
    const Descriptor made(
        check_call(::open(path.c_str(), O_RDONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600), action));
    File file = File::update(path);
    struct stat status {};
    // Unless another process took it for abandoned in between.
    if (::fstat(made.get(), &status) == 0 && status.st_nlink > 0) return file;
    remove_path(path);
  }
}

void Spool::append(std::span<const std::byte> bytes) {
  buffer_.insert(buffer_.end(), bytes.begin(), bytes.end());
  if (buffer_.size() >= kSpoolBufferBytes) flush();
}

void Spool::read_back(int64_t block_bytes,
                      const std::function<void(std::span<const std::byte>)>& use) const {
  std::vector<std::byte> block;
  for (int64_t start = 0; start < size(); start += block_bytes) {
    block.resize(std::min(block_bytes, size() - start));
    const int64_t from_file = std::clamp<int64_t>(written_ - start, 0, std::ssize(block));
    if (file_) file_->read_exactly(start, std::span(block).first(from_file));
    std::copy_n(buffer_.begin() + std::max<int64_t>(start - written_, 0),
                std::ssize(block) - from_file, block.begin() + from_file);
    use(block);
  }
}

File& Spool::flush() {
  if (!file_) {
    file_ = create_unique_file(folder_);
    remove_path(file_->path());
  }
  file_->write(buffer_);
  written_ += std::ssize(buffer_);
  buffer_.clear();
  return *file_;
}

}  // namespace lockstep
