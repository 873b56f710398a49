#include "monitor/logs/alerts.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <memory>
#include <system_error>
#include <utility>

#include "core/child_environment.h"
#include "core/descriptor.h"
#include "core/error.h"
#include "core/file.h"

namespace lockstep {
namespace {

constexpr size_t kMostWaitingAlerts = 1000;
constexpr std::chrono::milliseconds kAlertPoll{2};
constexpr const char* kAlertLog = "alerts.log";

void check_spawn(int error) {
  require(error == 0, "could not be started: {}", std::generic_category().message(error));
}

// A file in memory. Unlike a pipe, it cannot block on a command that does not read it.
Descriptor command_input(const std::string& text) {
  Descriptor input(memfd_create("event", MFD_CLOEXEC));
  if (input.get() < 0) check_spawn(errno);
  require(pwrite(input.get(), text.data(), text.size(), 0) == std::ssize(text),
          "could not be given its input");
  return input;
}

// posix_spawn copies no memory, which a rank with pinned buffers could not afford. The command gets
// a process group of its own, so that all of it can be ended and Ctrl-C does not reach it.
pid_t spawn_shell(std::string command, int input, int output, const std::filesystem::path& run) {
  posix_spawn_file_actions_t files;
  check_spawn(posix_spawn_file_actions_init(&files));
  const std::shared_ptr<posix_spawn_file_actions_t> free_files(&files,
                                                               posix_spawn_file_actions_destroy);
  check_spawn(posix_spawn_file_actions_adddup2(&files, input, STDIN_FILENO));
  check_spawn(posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO));
  check_spawn(posix_spawn_file_actions_adddup2(&files, output, STDERR_FILENO));
#if __GLIBC_PREREQ(2, 34)
  // A launcher waits for as long as anyone holds its pipes.
  check_spawn(posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1));
#endif

  posix_spawnattr_t attributes;
  check_spawn(posix_spawnattr_init(&attributes));
  const std::shared_ptr<posix_spawnattr_t> free_attributes(&attributes, posix_spawnattr_destroy);
  sigset_t signals;
  sigfillset(&signals);
  check_spawn(posix_spawnattr_setsigdefault(&attributes, &signals));
  check_spawn(posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF));

  std::string shell = "/bin/sh";
  std::string flag = "-c";
  const std::array<char*, 4> words = {shell.data(), flag.data(), command.data(), nullptr};
  pid_t child = 0;
  check_spawn(posix_spawn(&child, shell.c_str(), &files, &attributes, words.data(),
                          ChildEnvironment({{"LOCKSTEP_RUN", run.string()}}).get()));
  return child;
}

// The exit status as a shell gives it, or nothing while the child runs.
std::optional<int> status_of_child(pid_t child) {
  constexpr int kSignalled = 128;
  int status = 0;
  const pid_t ended = waitpid(child, &status, WNOHANG);
  if (ended == 0) return {};
  if (ended < 0) return 0;  // SIGCHLD is ignored, so the status is lost
  return WIFEXITED(status) ? WEXITSTATUS(status) : kSignalled + WTERMSIG(status);
}

}  // namespace

Alerts::Alerts(std::string command, double timeout_seconds, std::filesystem::path run_folder,
               std::filesystem::path held_folder)
    : command_(std::move(command)),
      timeout_seconds_(timeout_seconds),
      run_folder_(std::move(run_folder)),
      held_folder_(std::move(held_folder)),
      thread_([this] {
        deliver_all();
        done_ = true;
      }) {}

Alerts::~Alerts() {
  finish([] {});
  thread_.join();
}

void Alerts::send(std::string event) {
  std::unique_lock lock(mutex_);
  if (finishing_since_) return;
  waiting_.push_back(std::move(event));
  changed_.notify_all();
  if (waiting_.size() <= kMostWaitingAlerts) return;
  waiting_.pop_front();
  lock.unlock();
  warn_once("is too slow, and misses the oldest events");
}

void Alerts::finish(const std::function<void()>& while_waiting) {
  constexpr double kSecondsToKill = 2;
  std::unique_lock lock(mutex_);
  const Clock::time_point since = finishing_since_.value_or(Clock::now());
  finishing_since_ = since;
  lock.unlock();
  changed_.notify_all();
  while (!done_ && seconds_since(since) < timeout_seconds_ + kSecondsToKill) {
    while_waiting();
    std::this_thread::sleep_for(kAlertPoll);
  }
}

std::string Alerts::take_warning() {
  const std::lock_guard lock(mutex_);
  return std::exchange(warning_, {});
}

void Alerts::warn_once(const std::string& problem) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(has_warned_, true)) return;
  warning_ = fmt::format("warning: monitor.alert_command {}; what it printed is in {}", problem,
                         (run_folder_ / kAlertLog).string());
}

bool Alerts::is_out_of_time() {
  const std::lock_guard lock(mutex_);
  return finishing_since_ && seconds_since(*finishing_since_) > timeout_seconds_;
}

void Alerts::deliver_all() {
  while (!is_out_of_time()) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !waiting_.empty() || finishing_since_; });
    if (waiting_.empty()) return;
    const std::string event = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    try {
      deliver(event);
    } catch (const std::exception& error) {
      warn_once(error.what());
    }
  }
}

void Alerts::deliver(const std::string& event) {
  const Descriptor input = command_input(event);
  const File log = File::append_to(held_folder_ / kAlertLog);
  const pid_t child = spawn_shell(command_, input.get(), log.descriptor(), run_folder_);
  const Clock::time_point began = Clock::now();
  while (seconds_since(began) < timeout_seconds_ && !is_out_of_time()) {
    if (const std::optional<int> status = status_of_child(child)) {
      require(*status == 0, "ended with status {}", *status);
      return;
    }
    std::this_thread::sleep_for(kAlertPoll);
  }
  static_cast<void>(kill(-child, SIGKILL));
  // One that is stuck in a dead disk cannot die, and is left behind.
  const Clock::time_point killed = Clock::now();
  while (!status_of_child(child) && seconds_since(killed) < 1) {
    std::this_thread::sleep_for(kAlertPoll);
  }
  fail("was ended for taking too long (monitor.alert_timeout_seconds is {:g})", timeout_seconds_);
}

}  // namespace lockstep
