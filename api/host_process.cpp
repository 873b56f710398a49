#include "api/host_process.h"

#include <omp.h>

#include "checkpoint/same_input.h"
#include "core/error.h"

namespace lockstep {

std::unique_ptr<World> join_world_as_guest() {
  // MPI starts only once in a process. 0 until the launcher has been asked.
  static int ranks = 0;
  require(ranks <= 1, "with several ranks a process can have only one lockstep::Job");
  if (ranks == 0) {
    std::unique_ptr<World> world = join_world();
    ranks = world->size();
    require_same_build(*world);
    if (ranks > 1) return world;
    world->finish();
  }
  return make_single_world([](int status, std::string_view message) {
    throw_public_error({static_cast<ExitStatus>(status), std::string(message)});
  });
}

HostSettings::HostSettings() : threads_(omp_get_max_threads()) {
  for (size_t i = 0; i < kSignals.size(); ++i) {
    require(sigaction(kSignals[i], nullptr, &handlers_[i]) == 0,
            "cannot read the handler of signal {}", kSignals[i]);
  }
}

HostSettings::~HostSettings() {
  for (size_t i = 0; i < kSignals.size(); ++i) {
    // It cannot fail for a signal whose handler could be read.
    static_cast<void>(sigaction(kSignals[i], &handlers_[i], nullptr));
  }
  omp_set_num_threads(threads_);
}

}  // namespace lockstep
