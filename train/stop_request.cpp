#include "train/stop_request.h"

#include <atomic>
#include <csignal>

#include "core/clock.h"
#include "core/error.h"
#include "parallel/agreement.h"

namespace lockstep {
namespace {

// A handler can reach nothing but a global.
std::atomic<int> received_signal{0};

void note_signal(int number) { received_signal = number; }

void catch_signal(int number, bool once) {
  struct sigaction action {};
  action.sa_handler = note_signal;
  action.sa_flags = static_cast<int>(SA_RESTART | (once ? SA_RESETHAND : 0));
  require(sigaction(number, &action, nullptr) == 0, "cannot catch signal {}", number);
}

const char* name_of_signal(int number) {
  if (number == 0) return "";
  return number == SIGUSR1 ? "SIGUSR1" : number == SIGTERM ? "SIGTERM" : "Ctrl-C";
}

}  // namespace

void catch_stop_signal() { catch_signal(SIGUSR1, false); }

StopRequest::StopRequest(std::optional<double> max_minutes, Clock::time_point launched,
                         World& world)
    : max_minutes_(max_minutes), launched_(launched), world_(world) {
  catch_stop_signal();
  catch_signal(SIGTERM, false);
  catch_signal(SIGINT, true);
}

std::string StopRequest::reason(double seconds_ahead) {
  const bool out_of_time =
      max_minutes_ && seconds_since(launched_) + seconds_ahead >= *max_minutes_ * 60;
  return first_word(world_, out_of_time ? "train.max_minutes" : name_of_signal(received_signal));
}

}  // namespace lockstep
