#include "data/formats/token_files.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <string_view>

#include "core/error.h"
#include "core/file.h"

namespace lockstep {
namespace {

// Reads little-endian numbers from anywhere in a file, fastest in order.
class NumberReader {
 public:
  explicit NumberReader(const File& file) : file_(file), size_(file.size()) {}

  template <typename Number>
  Number at(int64_t offset) {
    constexpr int64_t kBytes = sizeof(Number);
    if (offset < start_ || offset + kBytes > start_ + std::ssize(block_)) {
      start_ = offset;
      block_.resize(std::clamp<int64_t>(size_ - offset, kBytes, int64_t{1} << 16));
      file_.read_exactly(offset, block_);
    }
    Number number{};
    std::memcpy(&number, &block_[offset - start_], kBytes);
    return number;
  }

 private:
  const File& file_;
  int64_t size_;
  int64_t start_ = 0;
  std::vector<std::byte> block_;
};

// Gathers ids into documents, and passes long ones on in parts.
class IdCollector {
 public:
  IdCollector(const File& file, int64_t vocab_size, const UseInput& use)
      : path_(file.path()), vocab_size_(vocab_size), use_(use) {}

  void add(int64_t id, int64_t offset) {
    if (id < 0 || id >= vocab_size_) {
      refuse(
          "{}: document {} has the token {} at byte {}, outside the model's vocabulary of {} "
          "(model.vocab_size)",
          path_.string(), document_, id, offset, vocab_size_);
    }
    if (ids_.size() * sizeof(int32_t) == kPartBytes) pass_on(false);
    ids_.push_back(static_cast<int32_t>(id));
    offset_ = offset;
  }

  bool is_empty() const { return ids_.empty(); }

  void end_document() {
    pass_on(true);
    ++document_;
  }

 private:
  void pass_on(bool ends_document) {
    use_({.kind = Input::Kind::ids,
          .line = document_,
          .ids = ids_,
          .ends_document = ends_document,
          .bytes_read = offset_});
    ids_.clear();
  }

  const std::filesystem::path& path_;
  int64_t vocab_size_;
  const UseInput& use_;
  std::vector<int32_t> ids_;
  int64_t document_ = 1;
  int64_t offset_ = 0;
};

struct IdType {
  int64_t bytes;
  int64_t (*read)(NumberReader&, int64_t offset);
};

template <typename Id>
constexpr IdType kIdType{sizeof(Id), [](NumberReader& numbers, int64_t offset) {
                           return static_cast<int64_t>(numbers.at<Id>(offset));
                         }};

struct LlmcFormat {
  int32_t magic;
  int32_t version;
  IdType type;
  Boundary usual;
};

constexpr int64_t kLlmcHeaderBytes = 1024;
// GPT-2's and Llama 3's.
constexpr std::array<LlmcFormat, 2> kLlmcFormats{{
    {20240520, 1, kIdType<uint16_t>, {50256, false}},
    {20240801, 7, kIdType<uint32_t>, {128000, true}},
}};

const LlmcFormat& llmc_format(const File& file, NumberReader& numbers) {
  const std::string name = file.path().string();
  const int32_t magic = file.size() >= 4 ? numbers.at<int32_t>(0) : 0;
  const auto* format = std::ranges::find(kLlmcFormats, magic, &LlmcFormat::magic);
  if (format == kLlmcFormats.end()) {
    refuse(
        "{} is not a token file: it has neither llm.c's header (magic number 20240520 or 20240801) "
        "nor a Megatron .idx beside it",
        name);
  }
  if (const auto version = numbers.at<int32_t>(4); version != format->version) {
    refuse("{} is an llm.c file of version {}; only {} is known", name, version, format->version);
  }
  const int64_t tokens = numbers.at<uint32_t>(8);
  if (const int64_t bytes = kLlmcHeaderBytes + tokens * format->type.bytes; bytes != file.size()) {
    refuse("{} is {}: its header counts {} tokens, which make {} bytes, and it has {}", name,
           bytes > file.size() ? "cut short" : "too long", tokens, bytes, file.size());
  }
  return *format;
}

constexpr int64_t kIdxHeaderBytes = 34;

struct MegatronIndex {
  IdType type;
  int64_t sequences;
  int64_t bounds;  // one more than there are documents
};

IdType megatron_type(uint8_t code, const std::string& name) {
  if (code == 1) return kIdType<uint8_t>;
  if (code == 3) return kIdType<int16_t>;
  if (code == 4) return kIdType<int32_t>;
  if (code == 5) return kIdType<int64_t>;
  if (code == 8) return kIdType<uint16_t>;
  refuse("{} has the dtype code {}, which is no type of token ids", name, code);
}

MegatronIndex read_megatron_header(const File& file) {
  using namespace std::string_view_literals;
  const std::string name = file.path().string();
  std::array<char, 9> magic{};
  if (file.size() >= kIdxHeaderBytes)
    file.read_exactly(0, std::as_writable_bytes(std::span(magic)));
  if (std::string_view(magic.data(), magic.size()) != "MMIDIDX\0\0"sv) {
    refuse("{} is not a Megatron index: it does not begin with an MMIDIDX header", name);
  }
  NumberReader numbers(file);
  if (const auto version = numbers.at<uint64_t>(9); version != 1) {
    refuse("{} is a Megatron index of version {}; only 1 is known", name, version);
  }
  const IdType type = megatron_type(numbers.at<uint8_t>(17), name);
  const auto sequences = numbers.at<int64_t>(18);
  const auto bounds = numbers.at<int64_t>(26);
  const int64_t room = file.size() - kIdxHeaderBytes;
  if (sequences < 0 || bounds < 0 || sequences > room / 12 ||
      bounds > (room - 12 * sequences) / 8) {
    refuse("{} is cut short: its header counts {} sequences and {} document bounds", name,
           sequences, bounds);
  }
  return {type, sequences, bounds};
}

}  // namespace

void read_llmc_file(const std::filesystem::path& path, const ChooseBoundary& choose,
                    int64_t vocab_size, const UseInput& use) {
  const File file = File::open(path);
  NumberReader numbers(file);
  const LlmcFormat& format = llmc_format(file, numbers);
  const Boundary boundary = choose(format.usual);
  IdCollector collector(file, vocab_size, use);
  const int64_t end = file.size();
  for (int64_t offset = kLlmcHeaderBytes; offset < end; offset += format.type.bytes) {
    const int64_t id = format.type.read(numbers, offset);
    const bool cuts = id == boundary.id;
    if (cuts && boundary.starts_document && !collector.is_empty()) collector.end_document();
    collector.add(id, offset);
    if (cuts && !boundary.starts_document) collector.end_document();
  }
  if (!collector.is_empty()) collector.end_document();
}

void read_megatron_files(const std::filesystem::path& bin, const std::filesystem::path& idx,
                         int64_t vocab_size, const UseInput& use) {
  const File index_file = File::open(idx);
  const MegatronIndex index = read_megatron_header(index_file);
  const int64_t offsets_at = kIdxHeaderBytes + 4 * index.sequences;
  const int64_t bounds_at = offsets_at + 8 * index.sequences;
  const File token_file = File::open(bin);
  const int64_t size = token_file.size();
  NumberReader lengths(index_file);
  NumberReader offsets(index_file);
  NumberReader bounds(index_file);
  NumberReader tokens(token_file);
  IdCollector collector(token_file, vocab_size, use);
  int64_t sequence = 0;
  for (int64_t document = 0; document < index.bounds; ++document) {
    const auto end = bounds.at<int64_t>(bounds_at + 8 * document);
    if (end < sequence || end > (document == 0 ? 0 : index.sequences)) {
      refuse("{} is damaged: document bound {} is {}, out of order among {} sequences",
             idx.string(), document, end, index.sequences);
    }
    for (; sequence < end; ++sequence) {
      const int64_t bytes = lengths.at<int32_t>(kIdxHeaderBytes + 4 * sequence) * index.type.bytes;
      const auto start = offsets.at<int64_t>(offsets_at + 8 * sequence);
      if (bytes < 0 || start < 0 || start > size - bytes) {
        refuse(
            "{} is cut short, or {} is not its index: it has {} bytes, and sequence {} is {} "
            "bytes from byte {}",
            bin.string(), idx.string(), size, sequence, bytes, start);
      }
      for (int64_t offset = start; offset < start + bytes; offset += index.type.bytes) {
        collector.add(index.type.read(tokens, offset), offset);
      }
    }
    if (document > 0) collector.end_document();
  }
  if (sequence < index.sequences) {
    refuse("{} is damaged: its documents cover only {} of its {} sequences", idx.string(), sequence,
           index.sequences);
  }
}

}  // namespace lockstep
