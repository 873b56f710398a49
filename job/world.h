#pragma once

#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace lockstep {

// The processes of a job, and the small talk between their hosts. Tensors go by Communicator.
// Every rank makes the same collective calls in the same order, from its main thread.
class World {
 public:
  virtual ~World() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  // Among the ranks of this node.
  virtual int node_rank() const = 0;
  virtual int node_size() const = 0;
  bool is_root() const { return rank() == 0; }

  // Collective: every rank's bytes, by rank.
  virtual std::vector<std::string> all_gather(std::string_view mine) = 0;
  // Collective: the root's bytes.
  std::string from_root(std::string_view mine) { return all_gather(is_root() ? mine : "").front(); }
  void barrier() { all_gather(""); }

  // Polls `done`. Past the timeout it pings all ranks, and throws unless some rank is still at
  // work, naming those that do not answer. Every wait for another rank goes through here.
  virtual void wait_until(const std::function<bool()>& done) = 0;
  virtual void set_timeout(double seconds) = 0;
  // Tells ranks that wait for this one that it is still at work. Cheap: long tasks call it often.
  virtual void heartbeat() = 0;

  // Collective: ends a job in which all went well. Nothing may be called after it.
  virtual void finish() = 0;
  // Ends every rank with `status`. However many call it, one prints its message.
  [[noreturn]] virtual void abort(int status, std::string_view message) = 0;
};

std::string host_name();

// Collective: by rank, the number of its node, from 0.
std::vector<int> nodes_of_ranks(World& world);

// What World::abort prints: "lockstep: error: " and the message, made printable.
void print_fatal_error(std::string_view message);

// One rank, with no MPI. `on_abort` may throw, which keeps World::abort from ending the process.
using OnAbort = void (*)(int status, std::string_view message);
std::unique_ptr<World> make_single_world(OnAbort on_abort = nullptr);

// Whether a rank may do nothing for longer than the timeout while no other waits for it, as a
// program that uses the library may between its calls.
enum class Idling : uint8_t { allowed, fault };

// MPI's ranks when a launcher started several, else one rank. Once in a process. Refuses a launcher
// that does not speak to this MPI.
std::unique_ptr<World> join_world(Idling idling = Idling::allowed);

// Collective: every rank's values, in the order of the ranks.
template <typename T>
requires std::is_trivially_copyable_v<T> std::vector<T> gather_all(std::span<const T> mine,
                                                                   World& world) {
  std::vector<T> all;
  for (const std::string& bytes :
       world.all_gather({reinterpret_cast<const char*>(mine.data()), mine.size_bytes()})) {
    if (bytes.empty()) continue;
    const size_t first = all.size();
    all.resize(first + bytes.size() / sizeof(T));
    std::memcpy(&all[first], bytes.data(), bytes.size());
  }
  return all;
}

// Collective: one value of each rank.
template <typename T>
std::vector<T> gather_each(const T& mine, World& world) {
  return gather_all(std::span(&mine, 1), world);
}

}  // namespace lockstep
