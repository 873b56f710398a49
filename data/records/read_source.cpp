#include "data/records/read_source.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "core/cgroups.h"
#include "core/error.h"
#include "core/text_file.h"
#include "data/records/text_chunker.h"
#include "data/worker_pool.h"

namespace lockstep {
namespace {

constexpr size_t kBatchBytes = size_t{256} << 10;
constexpr size_t kMostBytesInFlight = size_t{16} << 20;
// More would only wait for the one thread that reads and writes.
constexpr int64_t kMostAutomaticThreads = 32;

// data.prepare_threads, or the processors that this thread may use within its quota.
int64_t preparation_threads(const DataOptions& options) {
  if (options.prepare_threads) return *options.prepare_threads;
  return std::min<int64_t>(usable_cpus(), kMostAutomaticThreads);
}

bool has_content(const Document& document) {
  return document.is_passed_over || !document.sequences.empty();
}

class SourceReader {
 public:
  SourceReader(const SourceFiles& source, const DocumentMaker& maker, const DocumentUse& use,
               SourceNotes& notes)
      : source_(source),
        maker_(maker),
        use_(use),
        notes_(notes),
        has_document_(source.files.size()),
        threads_(preparation_threads(maker.options())),
        workers_(threads_) {}

  void read() {
    try {
      for (int64_t file = 0; file < std::ssize(source_.files); ++file) read_file(file);
    } catch (const InputError&) {
      // A fault in what was read before this one comes first.
      if (!is_taking_) finish();
      throw;
    }
    finish();
    for (int64_t file = 0; file < std::ssize(source_.files); ++file) {
      if (!has_document_[file]) notes_.remark(Notice::empty_file, file, 1);
    }
  }

 private:
  void read_file(int64_t index) {
    const DataFile& file = source_.files[index];
    TextChunker cutter(maker_, file.path, use_.judge != nullptr, [&](Input input) {
      input.file = index;
      input.bytes_read += earlier_bytes_;
      add(std::move(input));
    });
    const FileFacts facts = read_data_file(
        file, maker_.options(), maker_.vocab_size(),
        [&](const Boundary& usual) { return notes_.boundary = maker_.choose_boundary(usual); },
        [&](Input input) { cutter.add(std::move(input)); });
    notes_.text_files += facts.is_text ? 1 : 0;
    notes_.separators += facts.separators;
    if (facts.looks_like_records) notes_.remark(Notice::records_read_as_text, index, 1);
    earlier_bytes_ += File::open(file.path).size();
  }

  void add(Input input) {
    // A short record weighs mostly what it becomes.
    open_bytes_ += sizeof(Document) + input.text.size() + input.ids.size() * sizeof(int32_t);
    open_.push_back(std::move(input));
    if (open_bytes_ < kBatchBytes) return;
    submit();
    while (workers_.pending() > 4 * threads_ || bytes_in_flight_ > kMostBytesInFlight) {
      take_oldest();
    }
  }

  std::vector<Document> make_documents(std::vector<Input> inputs) const {
    std::vector<Document> documents;
    documents.reserve(inputs.size());
    for (Input& input : inputs) {
      const std::filesystem::path& file = source_.files[input.file].path;
      Document& document =
          documents.emplace_back(maker_.make(std::move(input), file, use_.judge != nullptr));
      if (use_.judge && !document.sequences.empty()) use_.judge(document);
    }
    return documents;
  }

  void submit() {
    workers_.submit([this, inputs = std::exchange(open_, {})]() mutable {
      return make_documents(std::move(inputs));
    });
    bytes_in_flight_ += open_bytes_;
    batch_bytes_.push_back(std::exchange(open_bytes_, 0));
  }

  void take_oldest() {
    is_taking_ = true;
    bytes_in_flight_ -= batch_bytes_.front();
    batch_bytes_.pop_front();
    const std::vector<Document> documents = workers_.take();
    for (const Document& document : documents) take(document);
    if (use_.progress) use_.progress(documents.back().bytes_read);
    is_taking_ = false;
  }

  void finish() {
    if (!open_.empty()) submit();
    while (workers_.pending() > 0) take_oldest();
  }

  void take(const Document& document) {
    if (!is_inside_document_) {
      is_wanted_ = document.is_held_out == (maker_.portion() == Portion::held_out);
      spells_marker_ = false;
    }
    is_inside_document_ = !document.ends;
    if (has_content(document)) has_document_[document.file] = true;
    // A broken record belongs to neither portion.
    if (!is_wanted_ && !document.fault) {
      notes_.other_portion += has_content(document) && document.ends ? 1 : 0;
      return;
    }
    spells_marker_ = spells_marker_ || document.spells_marker;
    notes_.note(document, spells_marker_);
    if (document.sequences.empty()) return;
    if (!holds_pairs_) holds_pairs_ = document.kinds.pairs;
    if (holds_pairs_ != document.kinds.pairs) {
      refuse("{}: this record is {}a preference pair, unlike those before it in {}",
             file_and_line(source_.files[document.file].path, document.line),
             document.kinds.pairs ? "" : "not ", source_.pattern);
    }
    use_.take(document);
  }

  const SourceFiles& source_;
  const DocumentMaker& maker_;
  const DocumentUse& use_;
  SourceNotes& notes_;
  std::vector<bool> has_document_;  // by file
  std::optional<bool> holds_pairs_;
  // Of the document whose parts are being taken.
  bool is_inside_document_ = false;
  bool is_wanted_ = true;
  bool spells_marker_ = false;
  int64_t earlier_bytes_ = 0;  // of the files that have been read
  std::vector<Input> open_;
  size_t open_bytes_ = 0;
  std::deque<size_t> batch_bytes_;
  size_t bytes_in_flight_ = 0;
  bool is_taking_ = false;
  int64_t threads_;
  WorkerPool<std::vector<Document>> workers_;  // last, so that its threads end first
};

}  // namespace

void read_source(const SourceFiles& source, const DocumentMaker& maker, const DocumentUse& use,
                 SourceNotes& notes) {
  SourceReader(source, maker, use, notes).read();
}

}  // namespace lockstep
