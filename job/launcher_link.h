#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "core/descriptor.h"

// A local socket from each rank to the process that `--ranks` was given to. Neither a signal, an
// exit status nor a terminal gets through mpirun unchanged, so they go this way.
namespace lockstep {

// Holds the socket's name.
constexpr const char* kLauncherVariable = "LOCKSTEP_LAUNCHER";

// The rank's side.

bool has_own_launcher();
// Takes over the launcher's standard output and error, and dies with the launcher from here on.
void link_to_launcher();
// The work is done, and only MPI is left to end.
void report_status(int status);
std::optional<int> reported_status();
// The error has been printed, and every rank is to be ended.
void report_failure(int status);

// The launcher's side.

struct LinkedRank {
  // Takes in one report, once the socket is readable. Returns false if the rank has ended.
  bool listen();

  Descriptor socket;  // closing it kills the rank
  pid_t process = 0;
  int rank = -1;
  std::optional<int> status;
  bool has_failed = false;
};

class LauncherSocket {
 public:
  LauncherSocket();

  int descriptor() const { return socket_.get(); }
  std::string name() const;
  // Once it is readable. Nothing for another user's process, or one that has gone.
  std::optional<LinkedRank> accept() const;

 private:
  Descriptor socket_;
};

}  // namespace lockstep
