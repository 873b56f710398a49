#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "parallel/comm/communicator.h"

namespace lockstep {

// Bytes that a rank has sent, those that it relayed included. A ring leaves each node once, and the
// node's ranks take equal parts in that.
struct Traffic {
  int64_t bytes = 0;
  int64_t between_nodes = 0;  // a part of the above

  bool operator==(const Traffic&) const = default;
  Traffic operator+(const Traffic& other) const {
    return {bytes + other.bytes, between_nodes + other.between_nodes};
  }
  Traffic operator-(const Traffic& other) const {
    return {bytes - other.bytes, between_nodes - other.between_nodes};
  }
};

// Counts the bytes that go through `inner`, and times the waits for them. `is_remote` is by peer.
std::unique_ptr<Communicator> make_metered_communicator(Communicator& inner,
                                                        std::vector<bool> is_remote, Device& device,
                                                        Traffic& sent);

}  // namespace lockstep
