#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "core/descriptor.h"

namespace lockstep {

// The launcher of the MPI that this program has loaded, running this program on this machine. It is
// deaf to the signals that stop a run, to which it would answer by killing the ranks, and it dies
// with this object or this process.
class Mpirun {
 public:
  // `link` names the LauncherSocket. For a process with one thread.
  Mpirun(int ranks, const std::vector<std::string>& words, const std::string& link);
  ~Mpirun();
  Mpirun(const Mpirun&) = delete;
  Mpirun& operator=(const Mpirun&) = delete;

  // As a shell gives it, or nothing while it runs. Also reaps the processes that it has orphaned.
  std::optional<int> status();
  // The start of what it has printed.
  std::string output() const;

 private:
  Descriptor output_;
  pid_t process_ = 0;
  std::optional<int> status_;
};

}  // namespace lockstep
