#include "train/step/context_part.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <memory>
#include <numeric>
#include <span>
#include <utility>

#include "core/error.h"
#include "core/integers.h"

namespace lockstep {
namespace {

constexpr int64_t kArrayMultiple = 64;

std::vector<int32_t> offsets_from(std::span<const int32_t> lengths) {
  std::vector<int32_t> offsets(lengths.size() + 1);
  std::inclusive_scan(lengths.begin(), lengths.end(), offsets.begin() + 1);
  return offsets;
}

Ring::Wait exchange_round(Communicator& peers, Device& device, const Tensor& outgoing,
                          const Tensor& incoming, int distance) {
  const int ranks = peers.size();
  std::vector<P2POp> sends;
  std::vector<P2POp> receives;
  if (outgoing.rows > 0) sends.push_back({(peers.rank() + ranks + distance) % ranks, outgoing});
  if (incoming.rows > 0) receives.push_back({(peers.rank() + ranks - distance) % ranks, incoming});
  if (sends.empty() && receives.empty()) return {};
  const std::shared_ptr<Transfer> transfer =
      peers.exchange(sends, receives, device.record(Stream::compute));
  return [transfer] { transfer->finish(); };
}

}  // namespace

// Arrays of int32 that reach the device in one copy.
class ContextPart::Upload {
 public:
  Upload(Backend& backend, int64_t room)
      : device_(backend.device()),
        pinned_(backend.allocator().empty(DType::int32, 1, room, Place::host)),
        indices_(backend.activations().empty(DType::int32, 1, room)) {}

  View add(std::span<const int32_t> values) {
    const int64_t first = used_;
    used_ += round_up(std::ssize(values), kArrayMultiple);
    require(used_ <= pinned_.cols, "a context rank's indices need over {} places", pinned_.cols);
    int32_t* host = pinned_.as<int32_t>();
    std::fill(std::ranges::copy(values, host + first).out, host + used_, 0);
    return indices_.flat_range(first, std::ssize(values));
  }

  // Returns the host's memory and the device's.
  std::pair<Tensor, Tensor> send() {
    device_.copy(pinned_.flat_range(0, used_), indices_.flat_range(0, used_), Stream::compute);
    return {pinned_, indices_};
  }

 private:
  Device& device_;
  Tensor pinned_;
  Tensor indices_;
  int64_t used_ = 0;
};

ContextPart::ContextPart(const MicroBatch& whole, ShardedModel& model)
    : whole_(whole),
      backend_(model.state().backend()),
      peers_(model.state().mesh().along(Axis::context)),
      capacity_(model.token_capacity()),
      ring_{.rank = peers_.rank(),
            .ranks = peers_.size(),
            .exchange =
                std::bind_front(exchange_round, std::ref(peers_), std::ref(backend_.device()))},
      slots_(whole.input_ids.size()) {
  const std::vector<int32_t>& lengths = whole.document_lengths;
  // A plan takes the most memory and traffic that any data could cause.
  const std::vector<int> owners =
      backend_.device().only_counts()
          ? std::vector<int>(lengths.size(), kStriped)
          : assign_documents(lengths, ring_.ranks, model.attention_work());
  const std::vector<int32_t> offsets = offsets_from(lengths);
  std::vector<int64_t> taken(ring_.ranks);
  for (const bool striped : {true, false}) {
    for (size_t document = 0; document < lengths.size(); ++document) {
      if ((owners[document] == kStriped) != striped) continue;
      const size_t before = positions_.size();
      for (int32_t position = 0; position < lengths[document]; ++position) {
        const int64_t rank = striped ? ring_.striped++ % ring_.ranks : owners[document];
        slots_[offsets[document] + position] = narrow<int32_t>(rank * capacity_ + taken[rank]++);
        if (rank != ring_.rank) continue;
        positions_.push_back(position);
        sources_.push_back(offsets[document] + position);
      }
      if (striped) stripe_ends_.push_back(narrow<int32_t>(ring_.striped));
      if (positions_.size() == before) continue;
      rows_.document_lengths.push_back(narrow<int32_t>(positions_.size() - before));
      if (!striped) continue;
      striped_lengths_.push_back(lengths[document]);
      first_positions_.push_back(positions_[before]);
    }
  }
  for (const int32_t source : sources_) {
    rows_.input_ids.push_back(whole.input_ids[source]);
    rows_.targets.push_back(whole.targets[source]);
    rows_.places.push_back(whole.places[source]);
  }
}

// A query that lies beyond its key's document comes last in it, where no other query sees that key.
RingStep ContextPart::stage_step(int distance, Upload& upload) const {
  const int64_t pairs = ring_.pairs(ring_.rank, distance);
  if (pairs == 0) return {};
  std::vector<int32_t> lengths;
  std::vector<int32_t> positions(pairs);
  std::vector<int32_t> hidden(pairs);
  auto end = stripe_ends_.begin();
  for (int64_t row = 0; row < pairs; ++row) {
    const int64_t key = row * ring_.ranks + ring_.rank_at(-distance);
    if (row == 0 || key >= *end) lengths.push_back(0);
    while (key >= *end) ++end;
    positions[row] = lengths.back()++;
    if (key + distance >= *end) hidden[row] = std::bit_cast<int32_t>(kHiddenScore);
  }
  RingStep step{
      {upload.add(offsets_from(lengths)), upload.add(positions), std::ranges::max(lengths)}};
  if (std::ranges::count(hidden, 0) < pairs) {
    step.hidden = upload.add(hidden).reshaped(pairs, 1);
    step.hidden.dtype = DType::fp32;
  }
  return step;
}

Tensor ContextPart::stage(DecoderInputs& inputs) {
  // Four arrays of this rank's tokens, two of the whole's, and three for each step.
  Upload upload(backend_, (4 + 5 * ring_.ranks) * round_up(capacity_ + 1, kArrayMultiple));
  for (int distance = 0; distance < ring_.ranks && ring_.striped > 0; ++distance) {
    ring_.steps.push_back(stage_step(distance, upload));
  }

  // The filler's documents follow the whole ones, and come from no token.
  const int64_t tokens = inputs.ids.size();
  for (const int32_t length : std::span(inputs.lengths).subspan(rows_.document_lengths.size())) {
    for (int32_t position = 0; position < length; ++position) positions_.push_back(position);
  }
  sources_.resize(tokens, -1);
  inputs.documents.positions = upload.add(positions_);
  if (const int64_t stripe = ring_.stripe_rows(ring_.rank); stripe < tokens) {
    const auto lengths = std::span(inputs.lengths).subspan(striped_lengths_.size());
    ring_.whole = {upload.add(offsets_from(lengths)),
                   inputs.documents.positions.flat_range(stripe, tokens - stripe),
                   std::ranges::max(lengths)};
  }
  std::vector<int32_t> order(tokens);
  std::iota(order.begin(), order.end(), 0);
  if (!backend_.device().only_counts()) {
    std::ranges::stable_sort(order, {}, [&](int32_t token) { return positions_[token]; });
  }
  inputs.position_order = upload.add(order);
  std::ranges::copy(striped_lengths_, inputs.lengths.begin());
  inputs.first_positions = first_positions_;
  inputs.ring = &ring_;

  offsets_ = upload.add(offsets_from(whole_.document_lengths));
  staged_sources_ = upload.add(sources_);
  staged_slots_ = upload.add(slots_);
  auto [pinned, indices] = upload.send();
  indices_ = std::move(indices);
  return pinned;
}

Tensor ContextPart::gathered(const View& own) const {
  Device& device = backend_.device();
  const Tensor by_rank = backend_.activations().zeros(DType::fp32, ring_.ranks, capacity_);
  device.copy(own.reshaped(1, own.rows), by_rank.flat_range(ring_.rank * capacity_, own.rows),
              Stream::compute);
  peers_.all_gather(by_rank, device.record(Stream::compute))->finish();
  Tensor all = backend_.activations()
                   .empty(DType::fp32, by_rank.size(), 1)
                   .row_range(0, staged_slots_.size());
  backend_.kernels().embedding_forward(by_rank.reshaped(by_rank.size(), 1), staged_slots_, all);
  return all;
}

void ContextPart::compare_pairs(const Preferences& own) const {
  const Tensor losses = gathered(own.losses);
  const Tensor reference_losses = gathered(own.reference_losses);
  const Tensor scales = backend_.activations()
                            .zeros(DType::fp32, ring_.ranks * capacity_, 1)
                            .row_range(0, losses.rows);
  backend_.kernels().preference_loss(
      {losses, reference_losses, own.offsets, own.beta, own.results, scales});
  if (own.token_scales) {
    backend_.kernels().embedding_forward(scales, staged_sources_, own.token_scales);
  }
}

}  // namespace lockstep
