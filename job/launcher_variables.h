#pragma once

#include <optional>
#include <string>

// What mpirun, srun and their like tell a process through its environment, before MPI has started.
namespace lockstep {

// 0 without a launcher.
int launcher_rank();

struct LauncherSize {
  std::string variable;
  int ranks;
};

// Nothing without a launcher, and under PMIx, which tells only MPI.
std::optional<LauncherSize> launcher_size();

// Whether this process may be one of several ranks.
bool launched_with_peers();

// Open MPI's or MPICH's.
bool launcher_is_mpirun();

// Why a world of `size` ranks is not the one that the launcher started, or nothing.
std::string launcher_mismatch(int size);

// The first of the variables that holds a number.
std::optional<LauncherSize> first_number_in(std::initializer_list<const char*> names);
// Nothing if it is unset or no number.
std::optional<int> number_in_variable(const char* name);

}  // namespace lockstep
