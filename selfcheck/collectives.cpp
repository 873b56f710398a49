#include "selfcheck/collectives.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "core/clock.h"
#include "core/half.h"
#include "core/integers.h"
#include "core/random.h"
#include "core/text.h"
#include "selfcheck/tensors.h"

namespace lockstep {
namespace {

using reference::Matrix;

// Libraries change their protocol with the size of a message.
constexpr int64_t kWidths[] = {1, 1003, 70'001};

using Start = std::function<TransferPtr(const EventPtr& ready)>;

void run_to_end(Communicator& communicator, Device& device, const Start& start) {
  start(device.record(Stream::compute))->finish();
  communicator.block_host(device.record(Stream::compute));
}

// Every rank can work out what each of the others holds.
class CollectiveTrial {
 public:
  CollectiveTrial(Communicator& communicator, Trial& trial, int64_t cols)
      : peers_(communicator), trial_(trial), cols_(cols) {}

  void all_gather() {
    const Tensor rows = own_rows();
    run([&](const EventPtr& ready) { return peers_.all_gather(rows, ready); });
    trial_.expect("rows", rows, by_rank([&](int rank) { return held(rank, rank); }), kExact);
  }

  void all_to_all(int senders) {
    const int me = peers_.rank();
    const Tensor outgoing = me < senders ? own_rows() : Tensor{};
    const Tensor incoming(trial_.output(trial_.dtype(), peers_.size(), cols_), nullptr);
    run([&](const EventPtr& ready) {
      return peers_.all_to_all(outgoing, incoming, senders, ready);
    });
    const auto received = [&](int rank) {
      return rank < senders && rank != me ? held(rank, me) : std::vector<float>(cols_, NAN);
    };
    trial_.expect(fmt::format("rows of {} senders", senders), incoming, by_rank(received), kExact);
  }

  void reduce_scatter() {
    const Tensor rows = own_rows();
    run([&](const EventPtr& ready) { return peers_.reduce_scatter(rows, ready); });
    const Matrix terms = by_rank([&](int rank) { return held(rank, peers_.rank()); });
    const Matrix ones{1, terms.rows, std::vector<double>(terms.rows, 1)};
    trial_.expect("sum", rows.row_range(peers_.rank(), 1), reference::product(ones, terms));
  }

  // As experts' rows travel: between two ranks none, one or two messages, of different lengths.
  void exchange() {
    const int me = peers_.rank();
    const auto cuts = [&](int from, int to) {
      std::vector<int64_t> bounds = {0, cols_ / (from + to + 2), cols_};
      bounds.resize(from == to ? 1 : 3 - (from + 2 * to + 1) % 3);
      return bounds;
    };
    const Tensor outgoing = own_rows();
    const Tensor incoming(trial_.output(trial_.dtype(), peers_.size(), cols_), nullptr);
    const auto add = [&](std::vector<P2POp>& ops, int peer, const Tensor& rows,
                         const std::vector<int64_t>& bounds) {
      for (size_t i = 1; i < bounds.size(); ++i) {
        const int64_t count = bounds[i] - bounds[i - 1];
        if (count > 0) ops.push_back({peer, rows.flat_range(peer * cols_ + bounds[i - 1], count)});
      }
    };
    std::vector<P2POp> sends;
    std::vector<P2POp> receives;
    for (int peer = 0; peer < peers_.size(); ++peer) {
      add(sends, peer, outgoing, cuts(me, peer));
      add(receives, peer, incoming, cuts(peer, me));
    }
    run([&](const EventPtr& ready) { return peers_.exchange(sends, receives, ready); });
    const auto received = [&](int rank) {
      std::vector<float> row = held(rank, me);
      std::fill(row.begin() + cuts(rank, me).back(), row.end(), NAN);
      return row;
    };
    trial_.expect("rows", incoming, by_rank(received), kExact);
  }

  void all_reduce() {
    // Of either sign, and too long for 32 bits.
    const auto term = [](int rank, int64_t col) {
      return static_cast<int64_t>(random_bits(rank, col)) >> 16;
    };
    std::vector<int64_t> values(cols_);
    for (int64_t col = 0; col < cols_; ++col) values[col] = term(peers_.rank(), col);
    const Tensor sums = trial_.backend().allocator().empty(DType::int64, 1, cols_);
    upload_now(trial_.backend().device(), values.data(), sums);
    run([&](const EventPtr& ready) { return peers_.all_reduce(sums, ready); });
    download_now(trial_.backend().device(), sums, values.data());
    for (int rank = 0; rank < peers_.size(); ++rank) {
      for (int64_t col = 0; col < cols_; ++col) values[col] -= term(rank, col);
    }
    trial_.expect("excess", {1, cols_, {values.begin(), values.end()}}, DType::fp32, {1, cols_},
                  kExact);
  }

 private:
  std::vector<float> held(int rank, int row) const {
    std::vector<float> values = random_floats(random_bits(rank, row), cols_);
    for (float& value : values) value = rounded_to(trial_.dtype(), value);
    return values;
  }

  Matrix by_rank(const std::function<std::vector<float>(int)>& row_of) const {
    Matrix rows{peers_.size(), cols_, {}};
    for (int rank = 0; rank < peers_.size(); ++rank) {
      const std::vector<float> row = row_of(rank);
      rows.values.insert(rows.values.end(), row.begin(), row.end());
    }
    return rows;
  }

  // The trial owns the memory.
  Tensor own_rows() {
    const Matrix rows = by_rank([&](int row) { return held(peers_.rank(), row); });
    return {trial_.place(trial_.dtype(), rows).view, nullptr};
  }

  void run(const Start& start) { run_to_end(peers_, trial_.backend().device(), start); }

  Communicator& peers_;
  Trial& trial_;
  int64_t cols_;
};

KernelFamily family(Communicator& communicator, const std::string& name,
                    const std::function<void(CollectiveTrial&)>& check) {
  KernelFamily made{name, {}};
  for (const int64_t cols : kWidths) {
    const auto body = [&communicator, check, cols](Trial& trial) {
      CollectiveTrial collective(communicator, trial, cols);
      check(collective);
    };
    made.cases.push_back({fmt::format("rows of {}", cols), body});
  }
  return made;
}

}  // namespace

std::vector<KernelFamily> collective_families(Communicator& communicator, DType dtype) {
  std::vector<KernelFamily> families = {
      family(communicator, "all_gather", &CollectiveTrial::all_gather)};
  // Only weights travel in 16 bits.
  if (dtype != DType::fp32) return families;
  families.push_back(
      family(communicator, "all_to_all", [ranks = communicator.size()](CollectiveTrial& trial) {
        trial.all_to_all(ranks);
        trial.all_to_all(ranks / 2);
      }));
  if (communicator.prefers_reduce_scatter()) {
    families.push_back(family(communicator, "reduce_scatter", &CollectiveTrial::reduce_scatter));
  }
  families.push_back(family(communicator, "exchange", &CollectiveTrial::exchange));
  families.push_back(family(communicator, "all_reduce", &CollectiveTrial::all_reduce));
  return families;
}

NamedRates time_collectives(Communicator& communicator, Backend& backend, int64_t bytes) {
  // The same on every rank, so it cannot follow from a clock.
  constexpr int kCalls = 5;
  const int ranks = communicator.size();
  const int64_t cols = round_up(ceil_div(bytes, size_of(DType::fp32) * ranks), kNormBlock);
  const Tensor rows = backend.allocator().zeros(DType::fp32, ranks, cols);
  const Tensor incoming = backend.allocator().empty(DType::fp32, ranks, cols);
  const Tensor integers = backend.allocator().zeros(DType::int64, 1, rows.size() / 2);

  NamedRates rates;
  const auto time = [&](const char* name, int passes, const Start& start) {
    double best = INFINITY;
    for (int call = 0; call < kCalls; ++call) {
      const Clock::time_point began = Clock::now();
      run_to_end(communicator, backend.device(), start);
      best = std::min(best, seconds_since(began));
    }
    const int64_t sent = passes * (rows.bytes() - rows.bytes() / ranks);
    rates.emplace_back(fmt::format("{} of {}", name, format_bytes(rows.bytes())),
                       static_cast<double>(sent) / best);
  };
  time("all_gather", 1,
       [&](const EventPtr& ready) { return communicator.all_gather(rows, ready); });
  time("all_to_all", 1, [&](const EventPtr& ready) {
    return communicator.all_to_all(rows, incoming, ranks, ready);
  });
  if (communicator.prefers_reduce_scatter()) {
    time("reduce_scatter", 1,
         [&](const EventPtr& ready) { return communicator.reduce_scatter(rows, ready); });
  }
  time("all_reduce", 2,
       [&](const EventPtr& ready) { return communicator.all_reduce(integers, ready); });
  return rates;
}

}  // namespace lockstep
