#include "data/order/weighted_mix.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace lockstep {
namespace {

// The sources share the window of `whole`, which keeps positions small, but none has less.
constexpr int64_t kLeastWindow = 32;

}  // namespace

WeightedMix::WeightedMix(const Corpus& corpus, RowRules rules)
    : corpus_(&corpus), rules_(std::move(rules)) {
  for (int64_t source = 0; source < std::ssize(corpus); ++source) {
    lanes_.push_back({{.hash = corpus[source].hash(),
                       .key = rules_.shuffle_key(source, 0),
                       .share = rules_.shares.at(source),
                       .piece = rules_.piece_length(corpus[source])}});
  }
}

Position WeightedMix::position() const {
  Position position{.epoch = std::numeric_limits<int64_t>::max()};
  for (const auto& [cursor, window] : lanes_) {
    if (cursor.share > 0) position.epoch = std::min(position.epoch, cursor.pass);
    position.cursors.push_back(cursor);
    position.waiting.insert(position.waiting.end(), window.waiting().begin(),
                            window.waiting().end());
  }
  return position;
}

void WeightedMix::seek(const Position& position) {
  const bool same_shares = std::ranges::equal(position.cursors, rules_.shares, {}, &Cursor::share);
  placed_ = 0;
  for (size_t source = 0; source < lanes_.size(); ++source) {
    lanes_[source] = {position.cursors[source]};
    Cursor& cursor = lanes_[source].cursor;
    cursor.share = rules_.shares[source];
    if (!same_shares) cursor.placed = 0;
    placed_ += cursor.placed;
  }
  for (const PendingItem& item : position.waiting)
    lanes_[item.source].window.add(item, *corpus_, rules_);
}

std::vector<int64_t> WeightedMix::sources_by_need() const {
  std::vector<int64_t> sources;
  for (int64_t source = 0; source < std::ssize(lanes_); ++source) {
    if (rules_.shares[source] > 0) sources.push_back(source);
  }
  // Half a row is added so that a source with a tiny share does not open the run.
  std::ranges::sort(sources, {}, [&](int64_t source) {
    const int64_t doubled = 2 * lanes_[source].cursor.placed + rules_.seq_len;
    return std::pair(static_cast<double>(doubled) / rules_.shares[source], source);
  });
  return sources;
}

bool WeightedMix::is_a_row_ahead(int64_t source) const {
  return static_cast<double>(lanes_[source].cursor.placed - rules_.seq_len) >
         rules_.shares[source] * static_cast<double>(placed_);
}

void WeightedMix::fill_window(int64_t source, bool for_gap) {
  auto& [cursor, window] = lanes_[source];
  const int64_t size = rules_.packing == Packing::whole
                           ? std::max(kLeastWindow, kWholeWindow / std::ssize(lanes_))
                           : 1;
  while (window.size() < size ||
         (for_gap && window.size() < kSplitWindow && !window.first_loose(rules_.seq_len))) {
    if (cursor.drawn == cursor.end((*corpus_)[source])) {
      if (!window.empty()) return;
      cursor.key = rules_.shuffle_key(source, ++cursor.pass);
      cursor.piece = rules_.piece_length((*corpus_)[source]);
      cursor.drawn = 0;
    }
    window.draw(source, cursor, *corpus_, rules_);
  }
}

Segment WeightedMix::take(int64_t source, size_t index, int64_t room) {
  const Segment segment = lanes_[source].window.take(index, room);
  lanes_[source].cursor.placed += segment.length;
  placed_ += segment.length;
  return segment;
}

// A source of short documents could fill every gap, and so outgrow its share.
std::optional<Segment> WeightedMix::fill_gap(int64_t room) {
  for (const int64_t source : sources_by_need()) {
    if (is_a_row_ahead(source)) continue;
    fill_window(source);
    if (const auto chosen = lanes_[source].window.choose_whole(room)) {
      return take(source, *chosen, room);
    }
  }
  return std::nullopt;
}

Row WeightedMix::next_row() {
  Row row;
  for (int64_t room = rules_.seq_len; room > 0; room -= row.back().length) {
    if (row.empty() || rules_.packing == Packing::split) {
      const int64_t source = sources_by_need().front();
      fill_window(source, !row.empty());
      const PackingWindow& window = lanes_[source].window;
      const size_t chosen =
          row.empty() ? 0 : window.first_loose(rules_.seq_len).value_or(window.size() - 1);
      row.push_back(take(source, chosen, room));
    } else if (const auto segment =
                   rules_.packing == Packing::whole ? fill_gap(room) : std::nullopt) {
      row.push_back(*segment);
    } else {
      break;
    }
  }
  return row;
}

}  // namespace lockstep
