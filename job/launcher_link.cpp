#include "job/launcher_link.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "job/launcher_variables.h"

namespace lockstep {
namespace {

struct RankReport {
  enum Kind : int32_t { rank, status, failure };  // NOLINT(performance-enum-size): no padding
  Kind kind;
  int32_t value;
};

// Open until the process ends.
std::atomic<int> launcher_socket{-1};
std::atomic<int> final_status{-1};

using Streams = std::array<int, 2>;
constexpr Streams kSharedStreams = {STDOUT_FILENO, STDERR_FILENO};

// The one message from the launcher: a byte, and with it its streams.
struct StreamsMessage {
  StreamsMessage() = default;
  StreamsMessage(const StreamsMessage&) = delete;
  StreamsMessage& operator=(const StreamsMessage&) = delete;

  char byte = 0;
  iovec body{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(Streams))> control{};
  msghdr header{.msg_iov = &body,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
};

int new_local_socket() {
  return check_call(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), "make a local socket");
}

// Without a launcher there is nobody to tell, and one that has gone takes this process with it.
void tell_launcher(RankReport report) {
  if (launcher_socket < 0) return;
  static_cast<void>(send(launcher_socket, &report, sizeof report, MSG_NOSIGNAL));
}

void take_streams(int link) {
  StreamsMessage message;
  const cmsghdr* rights =
      recvmsg(link, &message.header, 0) == 1 ? CMSG_FIRSTHDR(&message.header) : nullptr;
  if (rights == nullptr || rights->cmsg_len != CMSG_LEN(sizeof(Streams))) {
    fail("the launcher has gone");
  }
  Streams streams{};
  std::memcpy(streams.data(), CMSG_DATA(rights), sizeof streams);
  for (size_t i = 0; i < streams.size(); ++i) {
    check_call(dup2(Descriptor(streams[i]).get(), kSharedStreams[i]), "use the launcher's output");
  }
}

// Not every mpirun keeps its own deafness from the ranks.
void hear_signals() {
  require(std::signal(SIGINT, SIG_DFL) != SIG_ERR, "cannot reset SIGINT");
  sigset_t none;
  sigemptyset(&none);
  check_call(sigprocmask(SIG_SETMASK, &none, nullptr), "unblock signals");
}

}  // namespace

bool has_own_launcher() { return std::getenv(kLauncherVariable) != nullptr; }

void link_to_launcher() {
  const char* name = std::getenv(kLauncherVariable);
  if (name == nullptr) return;
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t length =
      std::string_view(name).copy(address.sun_path + 1, sizeof address.sun_path - 1);
  const int link = new_local_socket();
  check_call(connect(link, reinterpret_cast<sockaddr*>(&address),
                     static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length)),
             "reach the launcher");
  take_streams(link);
  hear_signals();
  // The launcher sends nothing more, so the socket's next event is its end. The kernel answers that
  // with SIGKILL, which also ends a rank that is stopped or hung.
  check_call(fcntl(link, F_SETOWN, getpid()), "watch the launcher");
  check_call(fcntl(link, F_SETSIG, SIGKILL), "watch the launcher");
  check_call(fcntl(link, F_SETFL, O_ASYNC), "watch the launcher");
  const RankReport greeting{RankReport::rank, launcher_rank()};
  check_call(send(link, &greeting, sizeof greeting, MSG_NOSIGNAL), "reach the launcher");
  launcher_socket = link;
}

void report_status(int status) {
  final_status = status;
  tell_launcher({RankReport::status, status});
}

std::optional<int> reported_status() {
  return final_status < 0 ? std::nullopt : std::optional(final_status.load());
}

void report_failure(int status) { tell_launcher({RankReport::failure, status}); }

bool LinkedRank::listen() {
  RankReport report{};
  if (recv(socket.get(), &report, sizeof report, 0) != sizeof report) return false;
  if (report.kind == RankReport::rank) {
    rank = report.value;
  } else {
    status = report.value;
    has_failed = report.kind == RankReport::failure;
  }
  return true;
}

// Bound to no name, it gets a free one that lies in no folder.
LauncherSocket::LauncherSocket() : socket_(new_local_socket()) {
  const sockaddr address{.sa_family = AF_UNIX};
  check_call(bind(socket_.get(), &address, sizeof address.sa_family), "name a local socket");
  check_call(listen(socket_.get(), SOMAXCONN), "listen on a local socket");
}

std::string LauncherSocket::name() const {
  sockaddr_un address{};
  socklen_t size = sizeof address;
  check_call(getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&address), &size),
             "name a local socket");
  return address.sun_path + 1;
}

std::optional<LinkedRank> LauncherSocket::accept() const {
  Descriptor link(
      check_call(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC), "link to a rank"));
  ucred peer{};
  socklen_t size = sizeof peer;
  check_call(getsockopt(link.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size), "link to a rank");
  if (peer.uid != geteuid() || peer.pid <= 0) return {};

  StreamsMessage message;
  const cmsghdr rights{CMSG_LEN(sizeof(Streams)), SOL_SOCKET, SCM_RIGHTS};
  std::memcpy(message.control.data(), &rights, sizeof rights);
  std::memcpy(message.control.data() + CMSG_LEN(0), kSharedStreams.data(), sizeof(Streams));
  if (sendmsg(link.get(), &message.header, MSG_NOSIGNAL) != 1) return {};
  return LinkedRank{.socket = std::move(link), .process = peer.pid};
}

}  // namespace lockstep
