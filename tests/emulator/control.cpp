#include "tests/emulator/control.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>
#include <type_traits>

namespace lockstep::emulator {
namespace {

template <typename Value>
void read_variable(const std::string& name, Value& value) {
  const char* text = std::getenv(("LOCKSTEP_EMULATOR_" + name).c_str());
  if (text == nullptr) return;
  if constexpr (std::is_same_v<Value, std::string>) {
    value = text;
  } else {
    value = static_cast<Value>(std::stoll(text));
  }
}

Settings settings_from_environment() {
  Settings read;
  read_variable("SEED", read.seed);
  read_variable("REVERSE_BLOCKS", read.reverse_blocks);
  read_variable("STREAMS", read.streams);
  read_variable("DRIVER", read.driver);
  read_variable("DEVICES", read.devices);
  read_variable("CAPABILITY", read.capability);
  read_variable("CARD", read.card);
  read_variable("MEMORY", read.memory);
  read_variable("NCCL_FAILS_AT", read.nccl_fails_at);
  read_variable("CUDNN", read.cudnn);
  read_variable("CUBLAS", read.cublas);
  read_variable("IGNORE", read.ignore);
  read_variable("REPORT", read.report);
  return read;
}

struct State {
  Settings settings = settings_from_environment();
  Counters counters;
  std::set<std::string> sites;

  ~State() {
    if (settings.report.empty()) return;
    std::string list;
    for (const std::string& site : sites) list += (list.empty() ? "\"" : ", \"") + site + '"';
    std::ofstream(fmt::format("{}/{}.json", settings.report, getpid())) << fmt::format(
        R"({{"launches": {}, "collectives": {}, "host_waits": {}, "pageable_copies": {}, )"
        R"("allocations": {}, "matmul_plans": {}, "cudnn_plans": {}, "cudnn_runs": {}, )"
        R"("overlapped_collectives": {}, "sites": [{}]}})",
        counters.launches, counters.collectives, counters.host_waits, counters.pageable_copies,
        counters.allocations, counters.matmul_plans, counters.cudnn_plans, counters.cudnn_runs,
        counters.overlapped_collectives, list);
  }
};

State& state() {
  static State instance;
  return instance;
}

bool watches_sites() { return !settings().ignore.empty() || !settings().report.empty(); }

}  // namespace

Settings& settings() { return state().settings; }
Counters& counters() { return state().counters; }

bool ignores_barrier(const char* file, int line) {
  if (!watches_sites()) return false;
  // Every thread of a block asks about the same site in turn.
  static const char* last_file = nullptr;
  static int last_line = 0;
  static std::string site;
  if (file != last_file || line != last_line) {
    last_file = file;
    last_line = line;
    site = fmt::format("{}:{}", std::filesystem::path(file).filename().string(), line);
    state().sites.insert(site);
  }
  return site == settings().ignore;
}

bool ignores_wait() {
  if (!watches_sites()) return false;
  // This function and the stand-in come first. How many of the rest make a site is left to whoever
  // reads the report, so a prefix matches.
  constexpr int kSkipped = 2;
  constexpr int kDepth = 12;
  void* frames[kDepth];
  const int depth = backtrace(frames, kDepth);
  std::string site;
  for (int i = kSkipped; i < depth; ++i) {
    Dl_info object{};
    dladdr(frames[i], &object);
    site +=
        fmt::format("{:#x}/", static_cast<char*>(frames[i]) - static_cast<char*>(object.dli_fbase));
  }
  state().sites.insert(site);
  return !settings().ignore.empty() && site.starts_with(settings().ignore);
}

}  // namespace lockstep::emulator
