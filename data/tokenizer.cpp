#include "data/tokenizer.h"

#include "core/error.h"
#include "core/text.h"

namespace lockstep {
namespace {

// Ids 0 to 255 are the bytes of UTF-8, and 256 ends a document.
class ByteTokenizer final : public Tokenizer {
 public:
  explicit ByteTokenizer(const DataOptions& options) {
    if (options.bos_token) vocabulary_.bos_id = id_of(*options.bos_token, "data.bos_token");
    if (options.eos_token) vocabulary_.eos_id = id_of(*options.eos_token, "data.eos_token");
  }

  Vocabulary vocabulary() const override { return vocabulary_; }

  void encode(std::string_view text, std::vector<int32_t>& ids) const override {
    const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
    ids.insert(ids.end(), bytes, bytes + text.size());
  }

  std::optional<std::string> spelling(int32_t id) const override {
    if (id == kEndId) return std::string(kEndSpelling);
    if (id < 0 || id > kEndId) return std::nullopt;
    return std::string(1, static_cast<char>(id));
  }

 private:
  static constexpr int32_t kEndId = 256;
  static constexpr std::string_view kEndSpelling = "<|endoftext|>";

  static int32_t id_of(std::string_view token, std::string_view key) {
    if (token == kEndSpelling) return kEndId;
    if (token.size() == 1) return static_cast<uint8_t>(token[0]);
    refuse("{} \"{}\" is not a token of the bytes tokenizer, which has single bytes and {}", key,
           printable(token), kEndSpelling);
  }

  Vocabulary vocabulary_{.size = kEndId + 1, .eos_id = kEndId};
};

}  // namespace

std::unique_ptr<Tokenizer> make_tokenizer(const DataOptions& options) {
  if (options.tokenizer != "bytes") return nullptr;
  return std::make_unique<ByteTokenizer>(options);
}

std::optional<Vocabulary> tokenizer_vocabulary(const DataOptions& options) {
  const auto tokenizer = make_tokenizer(options);
  if (!tokenizer) return std::nullopt;
  return tokenizer->vocabulary();
}

}  // namespace lockstep
