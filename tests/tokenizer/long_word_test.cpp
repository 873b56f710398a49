#include <algorithm>
#include <string>
#include <vector>

#include "core/random.h"
#include "data/records/text_chunker.h"
#include "tests/support/scratch_folder.h"
#include "tests/tokenizer/made_tokenizers.h"

namespace lockstep::testing {
namespace {

constexpr size_t kLongWordBytes = 5 * kPartBytes;

void expect_small_parts_with_the_same_ids(const TokenizerParts& parts, const std::string& text) {
  const ScratchFolder folder;
  for (const auto& [name, contents] : parts.files().texts) folder.write(name, contents);
  const DataOptions options{.tokenizer = folder / "tokenizer.json"};
  const DocumentMaker maker(options, 300);
  const std::filesystem::path file = "a.txt";
  Ids joined;
  size_t largest = 0;
  TextChunker cutter(maker, file, false, [&](Input part) {
    largest = std::max(largest, part.text.size());
    const Ids ids = maker.make(std::move(part), file, false).sequences.at(0).tokens;
    joined.insert(joined.end(), ids.begin(), ids.end());
  });
  cutter.add({.kind = Input::Kind::text, .text = text});
  Ids whole;
  parts.make().encode_document(text, whole);
  EXPECT_TRUE(joined == whole) << text.substr(0, 20);
  EXPECT_LT(largest, kLongWordBytes / 2) << text.substr(0, 20);
}

TEST(LongWord, OfMixedCharactersIsCutIntoParts) {
  const std::vector<std::string> pieces = {"a", "b", "ab", "é", "日"};
  std::string text;
  for (uint64_t i = 0; text.size() < kLongWordBytes; ++i) text += pieces[mix64(i) % pieces.size()];
  expect_small_parts_with_the_same_ids(llama_2_parts({{"a", "b"}, {"ab", "a"}, {"▁", "a"}}), text);
}

// Each token's place depends on where the run began.
TEST(LongWord, OfOneCharacterKeepsItsRhythm) {
  const std::string run = "bcb" + std::string(kLongWordBytes, 'a');
  expect_small_parts_with_the_same_ids(
      llama_2_parts({{"▁", "a"}, {"a", "a"}, {"aa", "aa"}, {"aaaa", "aaaa"}}), run);
  TokenizerParts by_threes = byte_level_parts({{"1", "2"}, {"2", "1"}, {"12", "1"}});
  by_threes.steps = R"("pre_tokenizer": {"type": "Sequence", "pretokenizers": [
      {"type": "Split", "pattern": {"Regex": "\\p{N}{1,3}"}, "behavior": "Isolated"},
      {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]},
      "decoder": {"type": "ByteLevel"})";
  std::string digits = "x";
  for (uint64_t i = 0; i < kLongWordBytes; ++i) digits += mix64(i) % 2 == 0 ? '1' : '2';
  expect_small_parts_with_the_same_ids(by_threes, digits);
}

}  // namespace
}  // namespace lockstep::testing
