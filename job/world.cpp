#include "job/world.h"

#include <sys/utsname.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <thread>

#include "core/error.h"
#include "core/text.h"

namespace lockstep {
namespace {

class SingleWorld final : public World {
 public:
  explicit SingleWorld(OnAbort on_abort) : on_abort_(on_abort) {}

  int rank() const override { return 0; }
  int size() const override { return 1; }
  int node_rank() const override { return 0; }
  int node_size() const override { return 1; }
  std::vector<std::string> all_gather(std::string_view mine) override {
    return {std::string(mine)};
  }
  void wait_until(const std::function<bool()>& done) override {
    while (!done()) std::this_thread::yield();
  }
  void set_timeout(double /*seconds*/) override {}
  void heartbeat() override {}
  void finish() override {}
  [[noreturn]] void abort(int status, std::string_view message) override {
    if (on_abort_ != nullptr) on_abort_(status, message);
    print_fatal_error(message);
    std::_Exit(status);
  }

 private:
  OnAbort on_abort_;
};

}  // namespace

std::string host_name() {
  utsname names{};
  require(uname(&names) == 0, "cannot read this host's name");
  return names.nodename;
}

std::vector<int> nodes_of_ranks(World& world) {
  std::map<std::string, int> numbers;
  std::vector<int> nodes;
  for (const std::string& host : world.all_gather(host_name())) {
    nodes.push_back(numbers.try_emplace(host, static_cast<int>(numbers.size())).first->second);
  }
  return nodes;
}

void print_fatal_error(std::string_view message) {
  // Nothing more can be done if these fail.
  static_cast<void>(std::fflush(stdout));
  static_cast<void>(std::fputs(("lockstep: error: " + printable(message) + "\n").c_str(), stderr));
}

std::unique_ptr<World> make_single_world(OnAbort on_abort) {
  return std::make_unique<SingleWorld>(on_abort);
}

}  // namespace lockstep
