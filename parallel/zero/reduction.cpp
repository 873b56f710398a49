#include "parallel/zero/reduction.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

namespace lockstep {
namespace {

// The sends and receives of one hop.
struct Hop {
  std::vector<P2POp> sends;
  std::vector<P2POp> receives;

  TransferPtr start(Communicator& peers, Device& device) const {
    if (sends.empty() && receives.empty()) return nullptr;
    return peers.exchange(sends, receives, device.record(Stream::compute));
  }
};

class OneHopReduction final : public Reduction {
 public:
  // Without `incoming`, a transfer leaves the whole sum in this rank's own outgoing row.
  OneHopReduction(int rank, const GradientFormat& format, Terms terms, Tensor incoming,
                  TransferPtr transfer)
      : rank_(rank),
        format_(format),
        terms_(std::move(terms)),
        incoming_(std::move(incoming)),
        transfer_(std::move(transfer)) {}

  bool advance() override {
    wait_for(terms_.sum_arrival);
    wait_for(transfer_);
    const int senders = terms_.senders;
    const View& sum = terms_.sum;
    const View own = rank_ < senders ? terms_.outgoing.row_range(rank_, 1) : View{};
    const bool in_place = own.data == sum.data;
    Write write = in_place ? Write::accumulate : terms_.write;
    if (incoming_) format_.add(incoming_.row_range(0, std::min(rank_, senders)), sum, write);
    if (!in_place) format_.add(own, sum, write);
    if (incoming_ && rank_ < senders) {
      format_.add(incoming_.row_range(rank_ + 1, senders - rank_ - 1), sum, write);
    }
    if (write == Write::overwrite) format_.device().zero(sum, Stream::compute);
    return true;
  }

 private:
  int rank_;
  GradientFormat format_;
  Terms terms_;
  Tensor incoming_;
  TransferPtr transfer_;
};

class TermByTermReduction final : public Reduction {
 public:
  TermByTermReduction(Communicator& peers, const GradientFormat& format, Terms terms)
      : format_(format), terms_(std::move(terms)) {
    const int64_t ranks = peers.size();
    const int64_t each = terms_.per_sender;
    Tensor incoming;
    if (ranks > 1) incoming = format.plain_room((ranks - 1) * each, terms_.sum.size());
    Hop hop;
    for (int term = 0; term < terms_.count; ++term) {
      const int sender = term / terms_.per_sender;
      if (sender != peers.rank()) {
        rows_.push_back(incoming.row_range(std::ssize(hop.receives), 1));
        hop.receives.push_back({sender, rows_.back()});
        continue;
      }
      for (int owner = 0; owner < ranks; ++owner) {
        const Tensor row = terms_.outgoing.row_range(term % each * ranks + owner, 1);
        if (owner == sender) {
          rows_.push_back(row);
        } else {
          hop.sends.push_back({owner, row});
        }
      }
    }
    transfer_ = hop.start(peers, format.device());
  }

  bool advance() override {
    wait_for(terms_.sum_arrival);
    wait_for(transfer_);
    for (const Tensor& row : rows_) format_.add(row, terms_.sum, terms_.write);
    return true;
  }

 private:
  GradientFormat format_;
  Terms terms_;
  std::vector<Tensor> rows_;  // this rank's row of each term, in order
  TransferPtr transfer_;
};

// What both routes through agents begin with: a node's senders hand each row to its agent.
class NodeReduction : public Reduction {
 protected:
  NodeReduction(Communicator& peers, const NodeSpans& nodes, const GradientFormat& format,
                Terms terms)
      : peers_(peers),
        nodes_(nodes),
        format_(format),
        terms_(std::move(terms)),
        rank_(peers.rank()),
        node_(nodes.node_of(rank_)),
        sending_nodes_(nodes.node_of(terms_.senders - 1) + 1),
        rows_(nodes.rows_of_agent(rank_)),
        arrived_(format.room(int64_t{nodes.most_rows(node_)} * nodes.size(node_), cols())),
        partial_(format.plain_room(nodes.most_rows(node_), cols())) {}

  int64_t cols() const { return terms_.sum.size(); }
  bool sends() const { return rank_ < terms_.senders; }
  int node_senders() const { return nodes_.share_of_first(node_, terms_.senders); }

  // Of rows_[turn], the terms of `count` of the node's ranks from `first` on.
  Tensor arrived(int64_t turn, int first, int count) const {
    return arrived_.row_range(turn * nodes_.size(node_) + first - nodes_.first(node_), count);
  }
  Tensor partial(int64_t turn) const { return partial_.row_range(turn, 1); }

  Hop hop_to_agents() const {
    Hop hop;
    const Tensor sent = sends() ? format_.packed(terms_.outgoing) : Tensor();
    for (int row = 0; sends() && row < nodes_.ranks(); ++row) {
      const int agent = nodes_.agent(node_, row);
      if (agent != rank_) hop.sends.push_back({agent, sent.row_range(row, 1)});
    }
    const int first = nodes_.first(node_);
    for (int64_t turn = 0; turn < std::ssize(rows_); ++turn) {
      for (int sender = first; sender < first + node_senders(); ++sender) {
        if (sender != rank_) hop.receives.push_back({sender, arrived(turn, sender, 1)});
      }
    }
    return hop;
  }

  Communicator& peers_;
  const NodeSpans& nodes_;
  GradientFormat format_;
  Terms terms_;
  int rank_;
  int node_;
  int sending_nodes_;
  std::vector<int> rows_;  // that this rank is the agent for
  Tensor arrived_;
  Tensor partial_;  // fp32, by turn
  TransferPtr transfer_;
};

class NodeFirstReduction final : public NodeReduction {
 public:
  NodeFirstReduction(Communicator& peers, const NodeSpans& nodes, const GradientFormat& format,
                     Terms terms)
      : NodeReduction(peers, nodes, format, std::move(terms)) {
    transfer_ = hop_to_agents().start(peers_, format_.device());
  }

  bool advance() override {
    wait_for(transfer_);
    if (from_nodes_) {
      add_nodes();
      return true;
    }
    if (node_senders() > 0) add_own_node();
    arrived_ = terms_.outgoing = {};
    send_to_owners();
    return false;
  }

 private:
  void add_own_node() const {
    const int first = nodes_.first(node_);
    const int end = first + node_senders();
    for (int64_t turn = 0; turn < std::ssize(rows_); ++turn) {
      Write write = Write::overwrite;
      format_.add(arrived(turn, first, std::min(rank_, end) - first), partial(turn), write);
      if (!sends()) continue;
      format_.add(terms_.outgoing.row_range(rows_[turn], 1), partial(turn), write);
      format_.add(arrived(turn, rank_ + 1, end - rank_ - 1), partial(turn), write);
    }
  }

  void send_to_owners() {
    Hop hop;
    if (node_senders() > 0) {
      const Tensor sent = format_.packed(partial_.row_range(0, std::ssize(rows_)));
      for (int64_t turn = 0; turn < std::ssize(rows_); ++turn) {
        if (rows_[turn] != rank_) hop.sends.push_back({rows_[turn], sent.row_range(turn, 1)});
      }
    }
    const Tensor room = format_.room(nodes_.count(), cols());
    for (int node = 0; node < sending_nodes_; ++node) {
      if (node == node_) continue;
      hop.receives.push_back(
          {nodes_.agent(node, rank_), room.row_range(std::ssize(hop.receives), 1)});
    }
    from_nodes_ = room.row_range(0, std::ssize(hop.receives));
    transfer_ = hop.start(peers_, format_.device());
  }

  void add_nodes() {
    wait_for(terms_.sum_arrival);
    if (node_senders() > 0) {
      format_.add(partial(std::ranges::find(rows_, rank_) - rows_.begin()), terms_.sum,
                  terms_.write);
    }
    format_.add(*from_nodes_, terms_.sum, terms_.write);
  }

  std::optional<Tensor> from_nodes_;
};

// Every node holds its buffers to the end, so that all ranks need the memory that a plan counts
// for one.
class ChainReduction final : public NodeReduction {
 public:
  ChainReduction(Communicator& peers, const NodeSpans& nodes, const GradientFormat& format,
                 Terms terms)
      : NodeReduction(peers, nodes, format, std::move(terms)) {
    Hop hop = hop_to_agents();
    for (int64_t turn = 0; sends() && turn < std::ssize(rows_); ++turn) {
      format_.device().copy(terms_.outgoing.row_range(rows_[turn], 1), arrived(turn, rank_, 1),
                            Stream::compute);
    }
    terms_.outgoing = {};
    wait_for(terms_.sum_arrival);
    if (terms_.write == Write::accumulate) {
      pass_with_owners(0, hop.sends, hop.receives);
      if (node_ == 0) format_.device().copy(terms_.sum, own_partial(), Stream::compute);
    }
    transfer_ = hop.start(peers_, format_.device());
  }

  bool advance() override {
    wait_for(transfer_);
    const int adder = next_adder_++;
    if (adder == sending_nodes_) return true;
    for (int64_t turn = 0; node_ == adder && turn < std::ssize(rows_); ++turn) {
      Write write = adder == 0 ? terms_.write : Write::accumulate;
      format_.add(arrived(turn, nodes_.first(node_), node_senders()), partial(turn), write);
    }
    Hop hop;
    if (adder + 1 == sending_nodes_) {
      pass_with_owners(adder, hop.receives, hop.sends);
      if (node_ == adder) format_.device().copy(own_partial(), terms_.sum, Stream::compute);
    } else if (node_ == adder) {
      pass_with_agents(adder + 1, hop.sends);
    } else if (node_ == adder + 1) {
      pass_with_agents(adder, hop.receives);
    }
    transfer_ = hop.start(peers_, format_.device());
    return false;
  }

 private:
  Tensor own_partial() const { return partial(std::ranges::find(rows_, rank_) - rows_.begin()); }

  // Between every owner's sum and the partial sums of that node's agents, in either direction.
  void pass_with_owners(int node, std::vector<P2POp>& as_owner,
                        std::vector<P2POp>& as_agent) const {
    if (node_ != node) {
      as_owner.push_back({nodes_.agent(node, rank_), terms_.sum});
      return;
    }
    for (int64_t turn = 0; turn < std::ssize(rows_); ++turn) {
      if (rows_[turn] != rank_) as_agent.push_back({rows_[turn], partial(turn)});
    }
  }

  void pass_with_agents(int node, std::vector<P2POp>& ops) const {
    for (int64_t turn = 0; turn < std::ssize(rows_); ++turn) {
      ops.push_back({nodes_.agent(node, rows_[turn]), partial(turn)});
    }
  }

  int next_adder_ = 0;
};

}  // namespace

ReductionPtr reduce_by_library(Communicator& peers, const GradientFormat& format, Terms terms) {
  Device& device = format.device();
  if (!terms.outgoing) terms.outgoing = format.plain_room(peers.size(), terms.sum.size());
  if (peers.rank() >= terms.senders) device.zero(terms.outgoing, Stream::compute);
  TransferPtr transfer = peers.reduce_scatter(terms.outgoing, device.record(Stream::compute));
  terms.senders = peers.size();
  return std::make_unique<OneHopReduction>(peers.rank(), format, std::move(terms), Tensor(),
                                           std::move(transfer));
}

ReductionPtr reduce_directly(Communicator& peers, const GradientFormat& format, Terms terms) {
  Tensor incoming;
  TransferPtr transfer;
  if (peers.size() > 1 && terms.senders > 0) {
    const Tensor sent = peers.rank() < terms.senders ? format.packed(terms.outgoing) : Tensor();
    incoming = format.room(peers.size(), terms.sum.size());
    transfer =
        peers.all_to_all(sent, incoming, terms.senders, format.device().record(Stream::compute));
  }
  return std::make_unique<OneHopReduction>(peers.rank(), format, std::move(terms),
                                           std::move(incoming), std::move(transfer));
}

ReductionPtr reduce_term_by_term(Communicator& peers, const GradientFormat& format, Terms terms) {
  return std::make_unique<TermByTermReduction>(peers, format, std::move(terms));
}

ReductionPtr reduce_node_first(Communicator& peers, const NodeSpans& nodes,
                               const GradientFormat& format, Terms terms) {
  return std::make_unique<NodeFirstReduction>(peers, nodes, format, std::move(terms));
}

ReductionPtr reduce_along_chain(Communicator& peers, const NodeSpans& nodes,
                                const GradientFormat& format, Terms terms) {
  return std::make_unique<ChainReduction>(peers, nodes, format, std::move(terms));
}

bool chain_crosses_less(const NodeSpans& nodes, const Terms& terms) {
  const auto rows_elsewhere = [&](int node) { return int64_t{nodes.ranks()} - nodes.size(node); };
  const int last = nodes.node_of(terms.senders - 1);
  int64_t direct = 0;
  for (int node = 0; node <= last; ++node) {
    direct += nodes.share_of_first(node, terms.senders) * rows_elsewhere(node);
  }
  const int64_t to_the_first = terms.write == Write::accumulate ? rows_elsewhere(0) : 0;
  return to_the_first + int64_t{last} * nodes.ranks() + rows_elsewhere(last) < direct;
}

}  // namespace lockstep
