// A job with a very short timeout, in which each rank does what its word on the command line says
// before they meet.
#include <future>
#include <string_view>
#include <thread>

#include "core/clock.h"
#include "core/error.h"
#include "core/progress.h"
#include "job/world.h"

namespace lockstep::testing {
namespace {

using namespace std::chrono_literals;

// Long enough for a rank that did nothing to be found.
constexpr double kLongWorkSeconds = 5.5;

void act(std::string_view word) {
  const Clock::time_point began = Clock::now();
  const auto has_time = [&] { return seconds_since(began) < kLongWorkSeconds; };
  if (word == "computes") {
    while (has_time()) {
    }
  } else if (word == "downloads" || word == "awaits-a-lock") {
    std::async(std::launch::async, [&] {
      for (; has_time() || word == "awaits-a-lock"; std::this_thread::sleep_for(50ms)) {
        note_progress();
      }
    }).get();
  } else if (word == "hangs") {
    std::this_thread::sleep_for(1h);
  }
}

}  // namespace
}  // namespace lockstep::testing

int main(int /*count*/, char** words) try {
  const auto world = lockstep::join_world(lockstep::Idling::fault);
  try {
    world->barrier();
    world->set_timeout(0.5);
    lockstep::testing::act(words[1 + world->rank()]);
    world->finish();
  } catch (const lockstep::Error& error) {
    world->abort(1, error.what());
  }
} catch (const std::exception&) {
  return 1;
}
