#include "data/order/packing_window.h"

#include <algorithm>

#include "data/order/permutation.h"

namespace lockstep {
namespace {

// The items are the documents, each long one standing for its last piece, and then the other
// pieces.
PendingItem piece_of(int64_t index, const Source& source, int64_t piece, int64_t item) {
  const auto& [documents, first_pieces] = source.long_documents(piece);
  if (item < source.documents()) {
    const bool is_long = std::ranges::binary_search(documents, item);
    return {index, item, is_long ? (source.length(item) - 1) / piece * piece : 0};
  }
  const int64_t number = item - source.documents();
  const int64_t which = std::ranges::upper_bound(first_pieces, number) - first_pieces.begin() - 1;
  const int64_t offset = (number - first_pieces[which]) * piece;
  return {index, documents[which], offset, offset + piece};
}

}  // namespace

void PackingWindow::add(const PendingItem& item, const Corpus& corpus, const RowRules& rules) {
  const int64_t kept = rules.item_length(corpus[item.source], item.document);
  const int64_t left = (item.end > 0 ? std::min(item.end, kept) : kept) - item.offset;
  if (left <= 0) return;
  waiting_.push_back(item);
  lengths_.push_back(left);
}

void PackingWindow::draw(int64_t source, Cursor& cursor, const Corpus& corpus,
                         const RowRules& rules) {
  const int64_t width = corpus[source].documents_an_item();
  int64_t item = cursor.drawn / width;
  if (cursor.key) item = permuted(*cursor.key, cursor.end(corpus[source]) / width, item);
  cursor.drawn += width;
  add(cursor.piece > 0 && width == 1 ? piece_of(source, corpus[source], cursor.piece, item)
                                     : PendingItem{.source = source, .document = item * width},
      corpus, rules);
}

Segment PackingWindow::take(size_t index, int64_t room) {
  PendingItem& item = waiting_[index];
  const Segment segment{item.source, item.document, item.offset, std::min(room, lengths_[index])};
  item.offset += segment.length;
  lengths_[index] -= segment.length;
  if (lengths_[index] == 0) {
    waiting_.erase(waiting_.begin() + static_cast<int64_t>(index));
    lengths_.erase(lengths_.begin() + static_cast<int64_t>(index));
  }
  return segment;
}

std::optional<size_t> PackingWindow::choose_whole(int64_t room) const {
  int64_t longest = 0;
  for (const int64_t length : lengths_) longest = std::max(longest, length <= room ? length : 0);
  if (longest == 0) return std::nullopt;
  if (lengths_[0] + longest <= room) return 0;
  return std::ranges::find(lengths_, longest) - lengths_.begin();
}

std::optional<size_t> PackingWindow::first_loose(int64_t seq_len) const {
  for (size_t index = 0; index < waiting_.size(); ++index) {
    if (waiting_[index].end == 0 || lengths_[index] != seq_len) return index;
  }
  return std::nullopt;
}

}  // namespace lockstep
