#include "kernels/cpu/attention.h"

#include <algorithm>

namespace lockstep::cpu {
namespace {

// A task that makes all three gradients does five tile products where separate tasks for dq and
// for dk and dv do seven.
constexpr double kSplitCost = 7.0 / 5.0;
constexpr int64_t kSplitKeys = 2 * kTileQueries;
// Bounds the fp32 sums of dk and dv that a thread holds.
constexpr int64_t kMostUnsplitKeys = 8192;

int64_t document_count(const Attention& args) { return args.documents.offsets.size() - 1; }

Range document_at(const Attention& args, int64_t index) {
  const int32_t* offsets = args.documents.offsets.as<int32_t>();
  return {offsets[index], offsets[index + 1]};
}

// In proportion to the time that one KV head takes over the document.
double cost_of(const Attention& args, Range document) {
  const int64_t reach = args.window > 0 ? std::min(args.window, document.size()) : document.size();
  return static_cast<double>(document.size()) * static_cast<double>(reach);
}

}  // namespace

// The last queries see the most keys, so they go first.
void TiledAttention::add_query_tasks(const Attention& args, Range document) {
  for (int64_t head = 0; head < args.heads; ++head) {
    for (int64_t tile = ceil_div(document.size(), kTileQueries) - 1; tile >= 0; --tile) {
      const Range queries = document.piece(document.first + tile * kTileQueries, kTileQueries);
      tasks_.push_back({{head, head + 1}, queries, {document.first, queries.end}, true, false});
    }
  }
}

void TiledAttention::add_key_tasks(const Attention& args, Range document, int64_t keys,
                                   bool makes_dq) {
  const int64_t group = args.heads / args.kv_heads;
  for (int64_t head = 0; head < args.heads; head += group) {
    for (int64_t first = document.first; first < document.end; first += keys) {
      tasks_.push_back({{head, head + group},
                        {first, document.end},
                        document.piece(first, keys),
                        makes_dq,
                        true});
    }
  }
}

void TiledAttention::forward(const Attention& args) {
  tasks_.clear();
  for (int64_t index = 0; index < document_count(args); ++index) {
    add_query_tasks(args, document_at(args, index));
  }
  workers_.run(std::ssize(tasks_), attention_scratch_floats(args, 0),
               [&](int64_t index, float* scratch) { attend(simd_, args, tasks_[index], scratch); });
}

void TiledAttention::backward(const Attention& args, const AttentionGradients& gradients) {
  workers_.split(args.out.rows, args.out.cols, [&](Range rows) {
    simd_.layer.head_dots(gradients.dout, args.out, gradients.scratch, rows);
  });
  double total = 0;
  for (int64_t index = 0; index < document_count(args); ++index) {
    total += cost_of(args, document_at(args, index)) * static_cast<double>(args.kv_heads);
  }
  tasks_.clear();
  int64_t most_keys = kSplitKeys;
  for (int64_t index = 0; index < document_count(args); ++index) {
    const Range document = document_at(args, index);
    // Split a document only if it would keep one thread busy long after the others.
    if (document.size() > kMostUnsplitKeys ||
        cost_of(args, document) > kSplitCost * total / workers_.threads()) {
      add_key_tasks(args, document, kSplitKeys, false);
      add_query_tasks(args, document);
    } else {
      add_key_tasks(args, document, document.size(), true);
      most_keys = std::max(most_keys, document.size());
    }
  }
  std::ranges::sort(tasks_, std::greater(), [](const AttentionTask& task) {
    return task.heads.size() * task.queries.size() * task.keys.size();
  });
  workers_.run(std::ssize(tasks_), attention_scratch_floats(args, most_keys),
               [&](int64_t index, float* scratch) {
                 attend_backward(simd_, args, gradients, tasks_[index], scratch);
               });
}

}  // namespace lockstep::cpu
