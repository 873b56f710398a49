#include "monitor/logs/run_folder_lock.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <chrono>
#include <random>
#include <system_error>
#include <thread>

#include "core/error.h"
#include "job/agreement.h"

// The root first locks the file for itself, which shows that no rank of another job is left. Then
// all ranks share the lock, so a rank that outlives its launcher still keeps the next job out.
namespace lockstep {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

// The ranks of a killed mpirun take about a second to notice.
constexpr auto kPatience = 3s;
constexpr const char* kLockName = ".lock";
constexpr std::string_view kOpenFiles = "/proc/self/fd/";

// A lock of the open file, not of the process: it works over NFS, changes its kind in one step, and
// is not lost when some other descriptor of the file is closed.
bool try_lock(const File& file, short kind) {
  struct flock whole_file {};
  whole_file.l_type = kind;
  whole_file.l_whence = SEEK_SET;
  if (::fcntl(file.descriptor(), F_OFD_SETLK, &whole_file) == 0) return true;
  const int cause = errno;
  if (cause == EAGAIN || cause == EACCES) return false;
  refuse("cannot lock {}: {}; put run.dir on a file system with locks (Lustre: mount with flock)",
         file.path().string(), std::generic_category().message(cause));
}

bool comes_true(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(50ms);
  }
  return true;
}

void lock(const File& file, short kind) {
  if (comes_true([&] { return try_lock(file, kind); })) return;
  refuse("{} is locked: another job is using it; wait for that job or choose another run.dir",
         file.path().parent_path().string());
}

// Reads through the locked descriptor, since taking a lock refreshes an NFS client's cache.
bool holds(File& file, const std::string& token) {
  std::string found(token.size(), '\0');
  file.read(std::as_writable_bytes(std::span(found)));
  return found == token;
}

bool leads_to(const fs::path& path, int descriptor) {
  struct stat named {};
  struct stat opened {};
  return ::stat(path.c_str(), &named) == 0 && ::fstat(descriptor, &opened) == 0 &&
         named.st_dev == opened.st_dev && named.st_ino == opened.st_ino;
}

}  // namespace

RunFolderLock::RunFolderLock(const fs::path& folder, World& world) : name_(folder) {
  const fs::path path = folder / kLockName;
  const std::string token = on_root(world, [&] {
    std::error_code making_reports_it;
    if (fs::is_regular_file(folder, making_reports_it)) {
      refuse("run.dir {} is a file, not a folder", folder.string());
    }
    make_folders(folder);
    open(path);
    lock(*file_, F_WRLCK);
    std::random_device entropy;
    std::string drawn = fmt::format("{:08x}{:08x}", entropy(), entropy());
    file_->write(drawn);
    if (world.size() > 1) file_->sync();
    lock(*file_, F_RDLCK);
    return drawn;
  });
  run_collectively(world, [&] {
    if (world.is_root()) return;
    // An NFS client may remember for a while that a name did not exist.
    if (comes_true([&] { return path_exists(path); })) {
      open(path);
      lock(*file_, F_RDLCK);
      if (holds(*file_, token)) return;
    }
    refuse(
        "rank {} does not see the folder {} that rank 0 sees; put run.dir on a file system that "
        "all nodes share",
        world.rank(), folder.string());
  });
  if (world.is_root()) file_->resize(0);
}

void RunFolderLock::open(const fs::path& lock_file) {
  file_ = File::update(lock_file);
  folder_.reset(::opendir(name_.c_str()));
  const int cause = errno;
  require(folder_ != nullptr, "cannot read {}: {}", name_.string(),
          std::generic_category().message(cause));
  held_ = fmt::format("{}{}", kOpenFiles, ::dirfd(folder_.get()));
  // A sandbox may have no /proc. Only the checks of whereabouts() protect other runs there.
  if (!leads_to(held_, ::dirfd(folder_.get()))) held_ = name_;
}

std::string RunFolderLock::with_name(std::string text) const {
  const std::string& name = name_.native();
  for (size_t at = 0; (at = text.find(kOpenFiles, at)) != std::string::npos; at += name.size()) {
    text.replace(at, text.find_first_not_of("0123456789", at + kOpenFiles.size()) - at, name);
  }
  return text;
}

RunFolderLock::Whereabouts RunFolderLock::whereabouts() const {
  if (!leads_to(held_ / kLockName, file_.value().descriptor())) return Whereabouts::gone;
  return leads_to(name_, ::dirfd(folder_.get())) ? Whereabouts::in_place : Whereabouts::moved;
}

}  // namespace lockstep
