#include "data/row_stream.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/integers.h"
#include "core/random.h"
#include "data/permutation.h"

namespace lockstep {
namespace {

// How many documents `whole` chooses among.
constexpr int64_t kWholeWindow = 256;

uint64_t epoch_key(uint64_t seed, std::string_view purpose, int64_t epoch) {
  return random_bits(named_key(seed, purpose), epoch);
}

}  // namespace

RowRules RowRules::for_training(const DataOptions& options, uint64_t seed,
                                std::optional<int64_t> epochs) {
  return {.seq_len = options.seq_len,
          .packing = options.packing == Packing::automatic ? Packing::split : options.packing,
          .overlong = options.overlong,
          .shuffle = options.shuffle,
          .seed = seed,
          .epochs = epochs};
}

RowRules RowRules::for_validation(const DataOptions& options) {
  RowRules rules = for_training(options, 0, 1);
  rules.overlong = Overlong::split;
  rules.shuffle = false;
  return rules;
}

int64_t RowRules::kept_length(int64_t length) const {
  if (length <= seq_len || overlong == Overlong::split) return length;
  return overlong == Overlong::truncate ? seq_len : 0;
}

RowStream::RowStream(const Corpus& corpus, const RowRules& rules)
    : corpus_(&corpus), rules_(rules) {
  seek(start_of_epoch(0));
}

Position RowStream::start_of_epoch(int64_t epoch) const {
  Position start{.epoch = epoch};
  for (size_t source = 0; source < corpus_->size(); ++source) {
    Cursor& cursor = start.cursors.emplace_back(Cursor{.hash = (*corpus_)[source].hash()});
    if (rules_.shuffle)
      cursor.key = random_bits(epoch_key(rules_.seed, "documents", epoch), source);
  }
  return start;
}

void RowStream::seek(Position position) {
  check_position(position, *corpus_);
  position_ = std::move(position);
  undrawn_ = 0;
  for (size_t source = 0; source < corpus_->size(); ++source) {
    undrawn_ += (*corpus_)[source].documents() - position_.cursors[source].drawn;
  }
  // A fork's rules may leave nothing of a document that was waiting.
  std::erase_if(position_.waiting, [&](const Waiting& each) { return length_left(each) <= 0; });
  lengths_.clear();
  for (const Waiting& waiting : position_.waiting) lengths_.push_back(length_left(waiting));
}

void RowStream::fork(const Position& old) {
  const bool shares_a_source = std::ranges::any_of(old.cursors, [&](const Cursor& was) {
    return std::ranges::count(position_.cursors, was.hash, &Cursor::hash) > 0;
  });
  seek(carry_over(old, start_of_epoch(shares_a_source ? old.epoch : 0)));
}

int64_t RowStream::length_left(const Waiting& waiting) const {
  return rules_.kept_length((*corpus_)[waiting.source].length(waiting.document)) - waiting.offset;
}

// A source's chance is its share of the undrawn documents, so that with each source shuffled in
// itself, all documents are shuffled together.
int64_t RowStream::pick_source() const {
  int64_t ticket = 0;
  if (rules_.shuffle && corpus_->size() > 1) {
    const uint64_t key = epoch_key(rules_.seed, "sources", position_.epoch);
    ticket = static_cast<int64_t>(random_bits(key, undrawn_) % undrawn_);
  }
  for (int64_t source = 0;; ++source) {
    ticket -= (*corpus_)[source].documents() - position_.cursors[source].drawn;
    if (ticket < 0) return source;
  }
}

void RowStream::fill_window(int64_t size) {
  for (; std::ssize(lengths_) < size && undrawn_ > 0; --undrawn_) {
    const int64_t source = pick_source();
    Cursor& cursor = position_.cursors[source];
    const int64_t index = cursor.drawn++;
    const Waiting drawn{
        .source = source,
        .document =
            cursor.key ? permuted(*cursor.key, (*corpus_)[source].documents(), index) : index};
    if (const int64_t length = length_left(drawn); length > 0) {
      position_.waiting.push_back(drawn);
      lengths_.push_back(length);
    }
  }
}

bool RowStream::epoch_has_more() {
  fill_window(1);
  return !lengths_.empty();
}

Segment RowStream::take(size_t index, int64_t room) {
  Waiting& waiting = position_.waiting[index];
  const Segment segment{waiting.source, waiting.document, waiting.offset,
                        std::min(room, lengths_[index])};
  waiting.offset += segment.length;
  lengths_[index] -= segment.length;
  if (lengths_[index] == 0) {
    position_.waiting.erase(position_.waiting.begin() + static_cast<int64_t>(index));
    lengths_.erase(lengths_.begin() + static_cast<int64_t>(index));
  }
  return segment;
}

Row RowStream::next_split_row() {
  Row row;
  for (int64_t room = rules_.seq_len; room > 0;) {
    if (epoch_has_more()) {
      room -= row.emplace_back(take(0, room)).length;
    } else if (rules_.epochs) {
      break;
    } else {
      seek(start_of_epoch(position_.epoch + 1));
    }
  }
  return row;
}

// The longest waiting document that fits; but the oldest goes first if there is room for both.
std::optional<size_t> RowStream::choose_whole(int64_t room) {
  fill_window(kWholeWindow);
  int64_t longest = 0;
  for (const int64_t length : lengths_) longest = std::max(longest, length <= room ? length : 0);
  if (longest == 0) return std::nullopt;
  if (lengths_[0] + longest <= room) return 0;
  return std::ranges::find(lengths_, longest) - lengths_.begin();
}

Row RowStream::next_whole_row() {
  Row row{take(0, rules_.seq_len)};
  for (int64_t room = rules_.seq_len - row[0].length; room > 0;) {
    const std::optional<size_t> chosen = choose_whole(room);
    if (!chosen) break;
    room -= row.emplace_back(take(*chosen, room)).length;
  }
  return row;
}

Row RowStream::next_row() {
  if (rules_.packing == Packing::whole) return next_whole_row();
  if (rules_.packing == Packing::none) return {take(0, rules_.seq_len)};
  return next_split_row();
}

std::vector<Row> RowStream::next_step(int64_t rows) {
  std::vector<Row> step;
  if (rules_.epochs && position_.epoch >= *rules_.epochs) return step;
  while (std::ssize(step) < rows) {
    if (epoch_has_more()) {
      step.push_back(next_row());
    } else if (rules_.epochs && (!step.empty() || position_.epoch + 1 == *rules_.epochs)) {
      break;
    } else {
      seek(start_of_epoch(position_.epoch + 1));
    }
  }
  return step;
}

int64_t RowStream::steps_left(int64_t rows) const {
  require(rules_.epochs.has_value(), "a stream without epochs has no last step");
  const auto steps_to_end_of_epoch = [rows](RowStream stream) {
    int64_t count = 0;
    for (; stream.epoch_has_more(); ++count) stream.next_row();
    return ceil_div(count, rows);
  };
  const int64_t epochs = *rules_.epochs;
  if (position_.epoch >= epochs) return 0;
  // Only under `whole` does the number of rows depend on the order.
  const bool epochs_differ = rules_.packing == Packing::whole && rules_.shuffle;
  int64_t steps = steps_to_end_of_epoch(*this);
  RowStream later = *this;
  for (int64_t epoch = position_.epoch + 1; epoch < epochs; ++epoch) {
    later.seek(start_of_epoch(epoch));
    const int64_t epoch_steps = steps_to_end_of_epoch(later);
    if (!epochs_differ) return steps + epoch_steps * (epochs - epoch);
    steps += epoch_steps;
  }
  return steps;
}

}  // namespace lockstep
