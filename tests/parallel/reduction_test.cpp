// Each route by itself, with all the ranks of a group taking turns in one process.
#include "parallel/zero/reduction.h"

#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <deque>
#include <functional>
#include <map>
#include <vector>

#include "core/error.h"
#include "core/random.h"
#include "kernels/cpu/cpu_backend.h"

namespace lockstep::testing {
namespace {

constexpr int64_t kRowValues = 2 * kNormBlock;

struct Network {
  std::vector<int> nodes;
  std::map<std::pair<int, int>, std::deque<std::string>> letters;  // by sender and receiver
  std::map<int, int64_t> bytes_out;                                // by node
};

class TurnTaker final : public Communicator {
 public:
  TurnTaker(Network& network, int rank) : network_(network), rank_(rank) {}

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(network_.nodes.size()); }

  TransferPtr exchange(const std::vector<P2POp>& sends, const std::vector<P2POp>& receives,
                       const EventPtr&) override {
    for (const auto& [peer, values] : sends) {
      network_.letters[{rank_, peer}].emplace_back(values.as<char>(), values.bytes());
      const int node = network_.nodes.at(rank_);
      if (network_.nodes.at(peer) != node) network_.bytes_out[node] += values.bytes();
    }
    return std::make_unique<Delivery>(network_, rank_, receives);
  }
  TransferPtr all_gather(const Tensor&, const EventPtr&) override { fail("not used"); }
  TransferPtr reduce_scatter(const Tensor&, const EventPtr&) override { fail("not used"); }
  TransferPtr all_reduce(const Tensor&, const EventPtr&) override { fail("not used"); }
  bool prefers_reduce_scatter() const override { return false; }
  void progress() override {}
  void block_host(const EventPtr&) override {}

 private:
  struct Delivery final : Transfer {
    Delivery(Network& from, int to, std::vector<P2POp> wanted)
        : network(from), rank(to), receives(std::move(wanted)) {}
    void finish() override {
      for (const auto& [peer, values] : receives) {
        std::deque<std::string>& inbox = network.letters[{peer, rank}];
        require(!inbox.empty() && std::ssize(inbox.front()) == values.bytes(),
                "nothing fitting came");
        inbox.front().copy(values.as<char>(), inbox.front().size());
        inbox.pop_front();
      }
    }
    Network& network;
    int rank;
    std::vector<P2POp> receives;
  };

  Network& network_;
  int rank_;
};

enum class Route : uint8_t { direct, node_first, chain };

struct Sums {
  std::vector<float> values;
  std::map<int, int64_t> bytes_out;
  int hops = 0;
  bool chain_advised = false;

  int64_t crossing() const {
    int64_t bytes = 0;
    for (const auto& [node, out] : bytes_out) bytes += out;
    return bytes;
  }
};

Sums summed(Route route, const std::vector<int>& nodes, int senders, Write write,
            Compression compression = Compression::none) {
  const auto backend = make_cpu_backend(1);
  const auto drawn = [&](uint64_t key, int64_t rows) {
    Tensor values = backend->allocator().empty(DType::fp32, rows, kRowValues);
    for (int64_t i = 0; i < values.size(); ++i) {
      values.as<float>()[i] = static_cast<float>(random_bits(key, i) % 2001) / 1000 - 1;
    }
    return values;
  };
  const ShardedParameter group{.shard_size = kRowValues, .buffer_size = kRowValues};
  const GradientFormat format(*backend, group, compression);
  const NodeSpans spans(nodes);
  Network network{nodes};
  const Tensor sums = drawn(nodes.size(), spans.ranks());
  std::deque<TurnTaker> ranks;
  std::vector<ReductionPtr> reductions;
  Sums result;
  for (int rank = 0; rank < spans.ranks(); ++rank) {
    Communicator& peers = ranks.emplace_back(network, rank);
    Terms terms{senders, rank < senders ? drawn(rank, spans.ranks()) : Tensor(),
                sums.row_range(rank, 1), write};
    result.chain_advised = chain_crosses_less(spans, terms);
    if (route == Route::direct) {
      reductions.push_back(reduce_directly(peers, format, std::move(terms)));
    } else {
      const auto through_agents = route == Route::chain ? reduce_along_chain : reduce_node_first;
      reductions.push_back(through_agents(peers, spans, format, std::move(terms)));
    }
  }
  for (bool done = false; !done; ++result.hops) {
    for (const ReductionPtr& reduction : reductions) done = reduction->advance();
  }
  for (const auto& [pair, inbox] : network.letters) EXPECT_THAT(inbox, ::testing::IsEmpty());
  result.values.assign(sums.as<float>(), sums.as<float>() + sums.size());
  result.bytes_out = network.bytes_out;
  return result;
}

void for_every_group(const std::function<void(const std::vector<int>&, int, Write)>& check) {
  const std::vector<std::vector<int>> groups = {
      {0, 0, 0, 1, 1, 1, 2, 2, 2}, {0, 0, 1, 1}, {0, 1, 1, 1, 1, 2, 2}, {0, 0, 0, 0, 0, 1, 2}};
  for (const std::vector<int>& nodes : groups) {
    for (int senders = 1; senders <= std::ssize(nodes); ++senders) {
      for (const Write write : {Write::overwrite, Write::accumulate}) {
        SCOPED_TRACE(fmt::format("nodes {}, {} senders", fmt::join(nodes, ""), senders));
        check(nodes, senders, write);
      }
    }
  }
}

TEST(Routes, TheChainHasTheBitsOfTheDirectRouteAndIsAdvisedWhereItCrossesLess) {
  for_every_group([](const std::vector<int>& nodes, int senders, Write write) {
    const Sums direct = summed(Route::direct, nodes, senders, write);
    const Sums chain = summed(Route::chain, nodes, senders, write);
    EXPECT_EQ(chain.values, direct.values);
    EXPECT_LE(chain.hops, nodes.back() + 2);
    EXPECT_EQ(chain.chain_advised, chain.crossing() < direct.crossing());
  });
}

TEST(Routes, NodesAddUpFirstAndSendEachOtherRowOnce) {
  for_every_group([](const std::vector<int>& nodes, int senders, Write write) {
    const Sums direct = summed(Route::direct, nodes, senders, write);
    // A term is at most 1, and is rounded by itself and again in its node's sum.
    for (const auto& [compression, rounding, row_bytes] :
         {std::tuple{Compression::none, 1e-6, 4 * kRowValues},
          {Compression::bf16, 1.0 / 256, 2 * kRowValues},
          {Compression::int8, 1.0 / 254, int8_bytes(kRowValues)}}) {
      const Sums sums = summed(Route::node_first, nodes, senders, write, compression);
      EXPECT_EQ(sums.hops, 2);
      EXPECT_THAT(sums.values, ::testing::Pointwise(
                                   ::testing::FloatNear(static_cast<float>(2 * rounding * senders)),
                                   direct.values));
      EXPECT_EQ(std::ssize(sums.bytes_out), nodes[senders - 1] + 1);
      for (const auto& [node, bytes] : sums.bytes_out) {
        EXPECT_EQ(bytes, row_bytes * (std::ssize(nodes) - std::ranges::count(nodes, node)));
      }
    }
  });
}

}  // namespace
}  // namespace lockstep::testing
