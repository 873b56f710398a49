#include "parallel/zero/axis_reducer.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace lockstep {
namespace {

class UnpackingTransfer final : public Transfer {
 public:
  UnpackingTransfer(const GradientFormat& format, TransferPtr arrival, Tensor packed, Tensor rows)
      : format_(format),
        arrival_(std::move(arrival)),
        packed_(std::move(packed)),
        rows_(std::move(rows)) {}

  void finish() override {
    arrival_->finish();
    for (int64_t row = 0; row < rows_.rows; ++row) {
      Write write = Write::overwrite;
      format_.add(packed_.row_range(row, 1), rows_.row_range(row, 1), write);
    }
  }

 private:
  GradientFormat format_;
  TransferPtr arrival_;
  Tensor packed_;
  Tensor rows_;
};

}  // namespace

AxisReducer::AxisReducer(ShardedState& state, Axis axis, bool ordered)
    : state_(state),
      reducers_(state.mesh().reducers(axis)),
      gatherers_(state.mesh().along(axis)),
      nodes_(state.mesh().nodes_along(axis)),
      ordered_(ordered),
      chains_(ordered && state.options().chains_ordered_sums && nodes_.has_two_levels()) {
  if (chains_) {
    hops_ = nodes_.count() + 1;
  } else if (!ordered && !uses_library() && reducers_.size() > 1 &&
             state.mesh().layout().has_several_nodes()) {
    hops_ = 2;
  }
}

GradientFormat AxisReducer::format_of(const ShardedParameter& flat) const {
  return {state_.backend(), flat, state_.options().gradient_compression};
}

bool AxisReducer::uses_library() const {
  return !ordered_ && state_.options().gradient_compression == Compression::none &&
         reducers_.prefers_reduce_scatter();
}

ReductionPtr AxisReducer::reduce(const ShardedParameter& flat, Terms terms) const {
  const GradientFormat format = format_of(flat);
  if (terms.count > 0) return reduce_term_by_term(reducers_, format, std::move(terms));
  if (terms.senders > 0) {
    if (uses_library()) return reduce_by_library(reducers_, format, std::move(terms));
    if (chains_ && chain_crosses_less(nodes_, terms)) {
      return reduce_along_chain(reducers_, nodes_, format, std::move(terms));
    }
    if (!ordered_ && nodes_.has_two_levels()) {
      return reduce_node_first(reducers_, nodes_, format, std::move(terms));
    }
  }
  return reduce_directly(reducers_, format, std::move(terms));
}

TransferPtr AxisReducer::share(const ShardedParameter& flat, const Tensor& rows) const {
  const GradientFormat format = format_of(flat);
  Device& device = format.device();
  if (!format.packs()) return gatherers_.all_gather(rows, device.record(Stream::compute));
  const Tensor packed = format.room(rows.rows, rows.cols);
  format.pack(rows.row_range(gatherers_.rank(), 1), packed.row_range(gatherers_.rank(), 1));
  TransferPtr arrival = gatherers_.all_gather(packed, device.record(Stream::compute));
  return std::make_unique<UnpackingTransfer>(format, std::move(arrival), packed, rows);
}

// Each member sums one part and hands it round. Parts may differ in size, and may be empty.
void sum_among(Backend& backend, Communicator& peers, std::span<const int> members,
               const Tensor& values) {
  const int64_t count = std::ssize(members);
  const auto part = [&](int64_t member) {
    const int64_t first = values.size() * member / count;
    return values.flat_range(first, values.size() * (member + 1) / count - first);
  };
  const int64_t own = std::ranges::find(members, peers.rank()) - members.begin();
  const Tensor mine = part(own);
  const Tensor terms = backend.allocator().empty(DType::fp32, count - 1, mine.size());

  std::vector<P2POp> their_parts;
  std::vector<P2POp> my_terms;
  std::vector<P2POp> my_sum;
  for (int64_t member = 0; member < count; ++member) {
    if (member == own) continue;
    if (part(member).size() > 0) their_parts.push_back({members[member], part(member)});
    if (mine.size() == 0) continue;
    my_terms.push_back({members[member], terms.row_range(std::ssize(my_terms), 1)});
    my_sum.push_back({members[member], mine});
  }
  peers.exchange(their_parts, my_terms, backend.device().record(Stream::compute))->finish();
  if (mine.size() > 0) backend.kernels().sum_rows(terms, mine, Write::accumulate);
  peers.exchange(my_sum, their_parts, backend.device().record(Stream::compute))->finish();
}

}  // namespace lockstep
