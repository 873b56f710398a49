#include "job/agreement.h"

#include <algorithm>
#include <sstream>
#include <vector>

#include "core/error.h"

namespace lockstep {
namespace {

constexpr char kBadInput = 'i';
constexpr char kOtherError = 'e';
constexpr int kMostDifferencesShown = 12;
constexpr size_t kMostFactBytesShown = 200;

// Empty, or the kind of error and its message.
std::string failure_of(const std::function<void()>& work) {
  try {
    work();
    return {};
  } catch (const InputError& error) {
    return kBadInput + std::string(error.what());
  } catch (const std::exception& error) {
    return kOtherError + std::string(error.what());
  }
}

[[noreturn]] void throw_failure(const std::string& failure) {
  if (failure.front() == kBadInput) throw InputError(failure.substr(1));
  throw Error(failure.substr(1));
}

std::string text_of_facts(const Facts& facts) {
  std::string text;
  for (const auto& [name, value] : facts) text += fmt::format("{0}{2}{1}{2}", name, value, '\0');
  return text;
}

Facts facts_in(const std::string& text) {
  std::istringstream parts(text);
  Facts facts;
  for (std::string name; std::getline(parts, name, '\0');) std::getline(parts, facts[name], '\0');
  return facts;
}

// Of a long value, the part from just before `at`.
std::string fact_near(const std::string& value, size_t at) {
  if (value.size() <= kMostFactBytesShown) return value;
  const size_t start = at - std::min(at, kMostFactBytesShown / 2);
  return fmt::format("{}{}...", start > 0 ? "..." : "", value.substr(start, kMostFactBytesShown));
}

// A line for each, or nothing.
std::string differences_of(Facts mine, Facts roots, int rank) {
  for (const auto& [name, value] : mine) roots.emplace(name, "missing");
  std::string lines;
  int count = 0;
  for (const auto& [name, theirs] : roots) {
    const std::string& own = mine.emplace(name, "missing").first->second;
    if (own == theirs || ++count > kMostDifferencesShown) continue;
    const size_t at = std::ranges::mismatch(own, theirs).in1 - own.begin();
    lines += fmt::format("\n  {} is {} on rank {}, and {} on rank 0", name, fact_near(own, at),
                         rank, fact_near(theirs, at));
  }
  if (count <= kMostDifferencesShown) return lines;
  return fmt::format("{}\n  and {} more", lines, count - kMostDifferencesShown);
}

}  // namespace

std::string first_error(World& world, std::string_view mine) {
  for (std::string& theirs : world.all_gather(mine)) {
    if (!theirs.empty()) return std::move(theirs);
  }
  return {};
}

void run_collectively(World& world, const std::function<void()>& work) {
  const std::vector<std::string> failures = world.all_gather(failure_of(work));
  const auto first = std::ranges::find_if_not(failures, &std::string::empty);
  if (first == failures.end()) return;
  if (std::ranges::count(failures, *first) == std::ssize(failures)) throw_failure(*first);
  const auto rank = static_cast<int>(first - failures.begin());
  const std::string host = world.all_gather(host_name()).at(rank);
  throw_failure(first->front() + error_of_rank(rank, host, first->substr(1)));
}

std::string on_root(World& world, const std::function<std::string()>& work) {
  std::string result;
  const std::string failure =
      first_error(world, world.is_root() ? failure_of([&] { result = work(); }) : "");
  if (failure.empty()) return world.from_root(result);
  if (world.node_size() == world.size()) throw_failure(failure);
  throw_failure(failure.front() +
                error_of_rank(0, world.from_root(host_name()), failure.substr(1)));
}

void require_same_facts(std::string_view what, const Facts& mine, World& world) {
  // A config may be long, and is usually the same.
  const std::string text = text_of_facts(mine);
  const std::vector<std::string> hashes =
      world.all_gather(std::to_string(std::hash<std::string>()(text)));
  if (std::ranges::count(hashes, hashes.front()) == std::ssize(hashes)) return;
  const std::string lines = differences_of(mine, facts_in(world.from_root(text)), world.rank());
  const std::vector<std::string> all = world.all_gather(lines);
  const auto first = std::ranges::find_if_not(all, &std::string::empty);
  if (first == all.end()) return;
  const auto rank = static_cast<int>(first - all.begin());
  const std::vector<std::string> hosts = world.all_gather(host_name());
  refuse("{} and {} have different {}:{}", name_of_rank(rank, hosts.at(rank)),
         name_of_rank(0, hosts.front()), what, *first);
}

void require_same_on_all_ranks(std::string_view name, std::string_view hash, World& world) {
  const std::string roots = world.from_root(hash);
  run_collectively(world, [&] {
    if (hash == roots) return;
    refuse("{} reads differently on rank {} ({}) and on rank 0; every node needs the same files",
           name, world.rank(), host_name());
  });
}

std::string name_of_rank(int rank, std::string_view host) {
  return fmt::format("rank {} on {}", rank, host);
}

std::string error_of_rank(int rank, std::string_view host, std::string_view message) {
  const auto names = [&](std::string_view part) { return message.find(part) != message.npos; };
  if (names("rank ") && names(host)) return std::string(message);
  return fmt::format("{} ({})", message, name_of_rank(rank, host));
}

}  // namespace lockstep
