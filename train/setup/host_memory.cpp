#include "train/setup/host_memory.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>
#include <vector>

#include "core/cgroups.h"
#include "core/text.h"
#include "job/agreement.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// Far beyond any machine, and safe to add to.
constexpr int64_t kUnlimitedHostBytes = std::numeric_limits<int64_t>::max() / 2;

// The number after `field`, or with no field the file's first word.
std::optional<int64_t> number_in(const fs::path& file, const std::string& field = "") {
  std::ifstream words(file);
  for (std::string word; word != field && words >> word;) {
  }
  int64_t number = 0;
  return words >> number ? std::optional(number) : std::nullopt;
}

std::optional<int64_t> kibibytes_in(const fs::path& file, const std::string& field) {
  const std::optional<int64_t> kibibytes = number_in(file, field);
  return kibibytes ? std::optional(*kibibytes << 10) : std::nullopt;
}

int64_t swap_bytes(const fs::path& root) {
  return kibibytes_in(root / "proc/meminfo", "SwapTotal:").value_or(0);
}

// The machine, or a control group. Its sizes are without swap.
struct MemoryPool {
  std::string owner;
  int64_t bytes = 0;
  int64_t available = 0;
};

// Cached files do not count, since the system drops them when memory is short.
int64_t held_by_group(const fs::path& folder) {
  const std::optional<int64_t> unified = number_in(folder / "memory.current");
  const auto cached = [&](const std::string& field) {
    return number_in(folder / "memory.stat", unified ? field : "total_" + field).value_or(0);
  };
  const int64_t all = unified ? *unified : number_in(folder / "memory.usage_in_bytes").value_or(0);
  return std::max<int64_t>(all - cached("active_file") - cached("inactive_file"), 0);
}

// Always two, so that all ranks make the same calls: the tightest limit, then the machine.
std::vector<MemoryPool> memory_pools(const fs::path& root) {
  const fs::path info = root / "proc/meminfo";
  const int64_t installed = kibibytes_in(info, "MemTotal:").value_or(kUnlimitedHostBytes);
  const MemoryPool machine{"", installed, kibibytes_in(info, "MemAvailable:").value_or(installed)};
  const std::optional<MemoryLimit> limit = memory_limit(root);
  if (!limit || limit->bytes >= installed) return {machine, machine};
  return {{limit->group, limit->bytes, limit->bytes - held_by_group(limit->folder)}, machine};
}

// Collective: the sum over the ranks that draw on the pool. The machine serves all of its ranks,
// whatever their groups.
int64_t sum_in(const MemoryPool& pool, const std::string& group, int64_t mine, World& world) {
  const std::string host = fmt::format(" {} ", host_name());
  int64_t total = 0;
  for (const std::string& theirs : world.all_gather(fmt::format("{}{}{}", mine, host, group))) {
    const std::string place = theirs.substr(theirs.find(' '));
    if (pool.owner.empty() ? place.starts_with(host) : place == host + pool.owner) {
      total += std::stoll(theirs);
    }
  }
  return total;
}

}  // namespace

HostMemory host_memory(const fs::path& root) {
  const MemoryPool tightest = memory_pools(root).front();
  return {tightest.bytes + swap_bytes(root), tightest.owner};
}

std::string host_shortage(int64_t needed, bool pinned, World& world, const fs::path& root) {
  const std::vector<MemoryPool> pools = memory_pools(root);
  std::string shortage;
  for (const MemoryPool& pool : pools) {
    const int64_t total = sum_in(pool, pools.front().owner, needed, world);
    const int64_t ranks = sum_in(pool, pools.front().owner, 1, world);
    const int64_t there = pool.bytes + (pinned ? 0 : swap_bytes(root));
    if (total <= there || !shortage.empty()) continue;
    shortage =
        fmt::format("{} on {} at least {} of {}host memory, and {} {}",
                    ranks == 1 ? "its rank" : fmt::format("its {} ranks", ranks),
                    host_name() + (ranks == 1 ? " needs" : " need"), format_bytes(total),
                    pinned ? "pinned " : "",
                    pool.owner.empty() ? "the machine has" : "the job's control group allows",
                    format_bytes(there));
  }
  return shortage;
}

bool has_room_for_copy(int64_t planned, int64_t copy, World& world, const fs::path& root) {
  const std::vector<MemoryPool> pools = memory_pools(root);
  const int64_t resident = kibibytes_in(root / "proc/self/status", "RssAnon:").value_or(0) +
                           kibibytes_in(root / "proc/self/status", "RssShmem:").value_or(0);
  bool fits = true;
  for (const MemoryPool& pool : pools) {
    const auto sum = [&](int64_t mine) { return sum_in(pool, pools.front().owner, mine, world); };
    const int64_t copies = sum(copy);
    const int64_t held = sum(resident);
    // Pages that were planned and not yet written, as for rows that were short so far.
    const int64_t still_to_come = sum(std::max<int64_t>(planned - resident, 0));
    // For what is no tensor, such as the pages of the file that is being written.
    const int64_t margin = std::min(copies, pool.bytes / 10);
    fits = fits && still_to_come + copies + margin <= std::min(pool.available, pool.bytes - held);
  }
  return first_error(world, fits ? "" : "no").empty();
}

}  // namespace lockstep
