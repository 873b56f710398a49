#include <random>

#include "core/utf8.h"
#include "data/tokenizer/read_tokenizer.h"
#include "data/tokenizer/tokenize_file.h"
#include "tests/support/scratch_folder.h"
#include "tests/tokenizer/made_tokenizers.h"

namespace lockstep::testing {
namespace {

using ::testing::ElementsAre;

std::string cut(const TokenizerParts& parts, std::string_view text,
                SpecialText special = SpecialText::becomes_token) {
  const Tokenizer tokenizer = parts.make();
  Ids ids;
  tokenizer.encode(text, ids, special);
  return tokens_of(tokenizer, ids);
}

std::string words(const std::string& steps, std::string_view text) {
  const auto definition =
      parse_tokenizer_json(TokenizerParts{steps}.files().texts.at("tokenizer.json"));
  std::string shown;
  for_each_word(definition.pre_tokenizer, text, TextPlace::first,
                [&](std::string_view word) { shown.append(word) += '|'; });
  return shown;
}

// The definition: merge the leftmost of the earliest pairs until there is none.
std::string merged_plainly(const std::string& word, const Merges& merges) {
  std::vector<std::string> symbols;
  for (const char letter : word) symbols.emplace_back(1, letter);
  for (size_t rank = 0; rank < merges.size();) {
    const auto at = std::ranges::adjacent_find(symbols, [&](const auto& left, const auto& right) {
      return left == merges[rank].first && right == merges[rank].second;
    });
    if (at == symbols.end()) {
      ++rank;
      continue;
    }
    *at += at[1];
    symbols.erase(at + 1);
    rank = 0;
  }
  std::string text;
  for (const std::string& symbol : symbols) text.append(text.empty() ? "" : " ") += symbol;
  return text;
}

Merges random_merges(std::vector<std::string> tokens, std::mt19937& random) {
  Merges merges;
  while (merges.size() < 25) {
    const std::string left = tokens[random() % (1 + random() % tokens.size())];
    const std::string right = tokens[random() % (1 + random() % tokens.size())];
    if (std::ranges::count(merges, std::pair(left, right)) > 0) continue;
    merges.emplace_back(left, right);
    tokens.push_back(left + right);
  }
  // Converted vocabularies have merges that come before those that make their parts.
  std::ranges::shuffle(merges, random);
  return merges;
}

TEST(Tokenizer, MergesAsTheDefinitionSaysInWordsOfAnyLength) {
  std::mt19937 random(1);
  for (int round = 0; round < 40; ++round) {
    const Merges merges = random_merges({"a", "b", "c"}, random);
    const Tokenizer tokenizer = byte_level_parts(merges).make();
    for (int i = 0; i < 40; ++i) {
      std::string word(1 + random() % (i % 8 == 0 ? 120 : 5), ' ');
      for (char& letter : word) letter = "aabc"[random() % 4];
      Ids ids;
      tokenizer.encode(word, ids);
      ASSERT_EQ(tokens_of(tokenizer, ids), merged_plainly(word, merges)) << round << ' ' << word;
    }
  }
}

TEST(Tokenizer, AnyTextComesBackWholeAndEveryStreamedPieceIsUtf8) {
  const std::vector<std::string> pieces = {"a",  "b",  "c",    " ",  "\n", "é",  "日",     "👍",
                                           "'s", "12", "</s>", "<s", "\t", "\r", "<0x41>", {'\0'}};
  std::mt19937 random(2);
  for (const Tokenizer& tokenizer :
       {byte_level_parts(random_merges({"a", "Ġ", "Ã", "©", "ð"}, random)).make(),
        llama_2_parts(random_merges({"▁", "a", "b"}, random)).make(), make_tokenizer({})}) {
    for (int round = 0; round < 300; ++round) {
      std::string text;
      for (size_t count = random() % 30; count > 0; --count)
        text += pieces[random() % pieces.size()];
      Ids ids;
      tokenizer.encode(text, ids);
      StreamDecoder decoder(tokenizer, true);
      std::string back;
      for (const int32_t id : ids) {
        ASSERT_FALSE(tokenizer.is_special(id));
        back += decoder.push(id);
        ASSERT_TRUE(is_utf8(back));
      }
      ASSERT_EQ(back + decoder.finish(), text);
    }
  }
}

TEST(Tokenizer, BytesThatMakeNoCharacterAreReplaced) {
  const Tokenizer bytes = make_tokenizer({});
  EXPECT_EQ(bytes.decode(Ids{0xE6, 0x97, 'a', 0x80, 0xED, 0xA0, 999, 256, 0xF0, 0x9F}),
            "�a���<|endoftext|>�");
  Ids ids;
  EXPECT_THAT([&] { bytes.encode("a\xFF", ids); }, refuses("not UTF-8"));
}

TEST(Tokenizer, AMillionEqualLettersMerge) {
  Ids ids;
  byte_level_parts({{"a", "a"}, {"aa", "aa"}}).make().encode(std::string(1'000'001, 'a'), ids);
  EXPECT_EQ(ids.size(), 250'001);
}

TEST(Tokenizer, MissingSymbolsAreSpeltUnknownOrGone) {
  EXPECT_EQ(cut(llama_2_parts({{"▁", "a"}}), "a é"), "▁a ▁ <0xC3> <0xA9>");
  TokenizerParts parts{R"("normalizer": null)", {"a", "b", "?", "ba"}, {{"a", "b"}}};
  EXPECT_EQ(cut(parts, "axybba"), "ab b a");
  parts.model_members = R"("unk_token": "?", "ignore_merges": true,)";
  EXPECT_EQ(cut(parts, "axybx"), "a ? ? b ?");
  EXPECT_EQ(cut(parts, "ba"), "ba");
  parts.model_members = R"("unk_token": "?", "fuse_unk": true,)";
  EXPECT_EQ(cut(parts, "axybx"), "a ? b ?");
}

TEST(Tokenizer, AddedTokensFollowTheirFlags) {
  TokenizerParts parts = byte_level_parts();
  parts.added_tokens = R"(, {"content": "<l>", "lstrip": true}, {"content": "<r>", "rstrip": true},
      {"content": "wo", "single_word": true}, {"content": "xy"}, {"content": "xyz"})";
  EXPECT_EQ(cut(parts, "a \n<l> <r>\u3000 b"), "a <l> Ġ <r> b");
  EXPECT_EQ(cut(parts, "wo,two wo_"), "wo , t w o Ġ w o _");
  EXPECT_EQ(cut(parts, "xyzxy</s>"), "xyz xy </s>");
  EXPECT_EQ(cut(parts, "xy<s>", SpecialText::stays_text), "xy < s >");
  EXPECT_EQ(parts.make().vocabulary().size, 2 + 256 + 5);
}

TEST(Tokenizer, TokensThatOnlyTheConfigListsAreAddedAtTheirIds) {
  TokenizerParts parts = byte_level_parts();
  std::string& config = parts.companions["tokenizer_config.json"];
  config = R"({"added_tokens_decoder": {"0": {"content": "<s>"}, "258": {"content": "<t>"}}})";
  EXPECT_EQ(cut(parts, "a<t>"), "a <t>");
  config = R"({"added_tokens_decoder": {"300": {"content": "<t>"}}})";
  EXPECT_THAT([&] { parts.make(); }, refuses("the id 258, but tokenizer_config.json gives it 300"));
}

TEST(Tokenizer, TheTwoLlama2FormsDifferAfterTokensAndOnLeadingSpaces) {
  TokenizerParts parts = llama_2_parts();
  EXPECT_EQ(cut(parts, " a</s>b"), "▁ ▁ a </s> ▁ b");
  parts.steps = R"("pre_tokenizer": {"type": "Metaspace", "replacement": "▁",
                                     "prepend_scheme": "first", "split": false})";
  EXPECT_EQ(cut(parts, " a</s>b"), "▁ a </s> b");
  EXPECT_EQ(cut(parts, "a b"), "▁ a ▁ b");
}

TEST(Tokenizer, WordsAreCutAsTheLibraryCutsThem) {
  // U+180E is no space, and U+A7CB is a letter since Unicode 16.
  EXPECT_EQ(words(std::string(kByteLevel), "It's  12é \u180E!a\uA7CB\n"),
            "It|'s| | 12|é| \u180E!|a\uA7CB|\n|");
  EXPECT_EQ(words(R"("pre_tokenizer": {"type": "Digits", "individual_digits": true})", "a1½b"),
            "a|1|½|b|");
  const auto split = [](const std::string& behavior) {
    return words(R"("pre_tokenizer": {"type": "Split", "pattern": {"String": "-"}, "behavior": )" +
                     behavior + "}",
                 "a-b--c-");
  };
  EXPECT_EQ(split(R"("Removed")"), "a|b|c|");
  EXPECT_EQ(split(R"("Removed", "invert": true)"), "-|-|-|-|");
  EXPECT_EQ(split(R"("MergedWithPrevious")"), "a-|b-|-|c-|");
  EXPECT_EQ(split(R"("MergedWithNext")"), "a|-b|-|-c|-|");
  EXPECT_EQ(split(R"("Contiguous")"), "a|-|b|--|c|-|");
}

TEST(Tokenizer, FormCOrdersAndComposesMarks) {
  EXPECT_EQ(normalize_unicode("e\u0301 \u212B a\u0307\u0323 é\u0323"), "é Å ạ\u0307 ẹ\u0301");
  EXPECT_EQ(normalize_unicode("\u1100\u1161\u11A8 \uAC00\u11A7"), "\uAC01 \uAC00\u11A7");
}

TEST(Tokenizer, WhatIsNotKnownIsRefusedByName) {
  const std::pair<std::string, std::string> cases[] = {
      {R"("normalizer": {"type": "Sequence", "normalizers": [{"type": "Nmt"}]})",
       "normalizer \"Nmt\""},
      {R"("pre_tokenizer": {"type": "UnicodeScripts"})", "pre_tokenizer \"UnicodeScripts\""},
      {R"("post_processor": {"type": "BertProcessing"})", "post_processor \"BertProcessing\""},
      {R"("decoder": {"type": "CTC"})", "decoder \"CTC\""},
      {R"("normalizer": {"type": "Replace", "pattern": {"Regex": "[a&&b]"}})", "within a class"},
      {R"("normalizer": {"type": "Replace", "pattern": {"Regex": "("}})", "parenthesis"},
      {R"("normalizer": )" + std::string(100, '['), "nested more than"},
      {R"("normalizer" 1)", "made/tokenizer.json: not JSON"}};
  for (const auto& one : cases)
    EXPECT_THAT([&] { TokenizerParts{one.first}.make(); }, refuses(one.second));
  const auto with_model = [](const std::string& members) {
    return [=] { TokenizerParts{.model_members = members}.make(); };
  };
  EXPECT_THAT(with_model(R"("type": "Unigram",)"), refuses("model \"Unigram\""));
  EXPECT_THAT(with_model(R"("dropout": 0.1,)"), refuses("dropout"));
  EXPECT_THAT(with_model(R"("end_of_word_suffix": "</w>",)"), refuses("end_of_word_suffix"));
  EXPECT_THAT(with_model(R"("merges": ["<s> x"],)"), refuses("merge 1 needs the token \"x\""));
  EXPECT_THAT(with_model(R"("vocab": {"x": 1},)"), refuses("two tokens the id 1"));
  EXPECT_THAT(with_model(R"("vocab": {"x": 4000000000},)"), refuses("past the limit"));
}

TEST(Tokenizer, TheBosIsThePostProcessorsAndTheEosIsNamedBesideTheFile) {
  TokenizerParts parts = llama_2_parts();
  Ids ids;
  parts.make().encode_document("a", ids);
  EXPECT_EQ(tokens_of(parts.make(), ids), "<s> ▁ a </s>");
  EXPECT_EQ(with_targets(parts.make(), parts.make().encode_completion("a", "b c")),
            "<s> a⟦b c</s>⟧");
  parts.companions = {{"config.json", R"({"eos_token_id": [3, 1]})"}};
  EXPECT_THAT(parts.make().stop_ids(), ElementsAre(3, 1));
  parts.companions = {{"config.json", R"({"eos_token_id": [9999, 3, 1]})"}};
  EXPECT_EQ(parts.make().vocabulary().eos_id, 3);
  parts.companions.clear();
  EXPECT_THAT([&] { parts.make().eos_id(); }, refuses("set data.eos_token, perhaps to \"</s>\""));
  EXPECT_EQ(Tokenizer(parts.files(), "a", "</s>").vocabulary().bos_id, 3);
  EXPECT_THAT([&] { Tokenizer(parts.files(), {}, "ab"); }, refuses("data.eos_token \"ab\""));
}

TEST(Tokenizer, FilesAreKnownByContentAndMayHaveAByteOrderMark) {
  const ScratchFolder scratch;
  const std::string text = byte_level_parts().files().texts.at("tokenizer.json");
  const std::string first = scratch.write("a/tokenizer.json", text);
  scratch.write("b/tokenizer.json", text);
  EXPECT_EQ(tokenizer_hash(first), tokenizer_hash(scratch / "b"));
  scratch.write("b/tokenizer_config.json",
                "\xEF\xBB\xBF{\"eos_token\":\r\n{\"content\": \"<s>\"}}");
  EXPECT_NE(tokenizer_hash(first), tokenizer_hash(scratch / "b"));
  EXPECT_EQ(Tokenizer(read_tokenizer_files(scratch / "b")).eos_id(), 0);
  EXPECT_THAT([&] { read_tokenizer_files(scratch / "tokenizer.model"); }, refuses("older form"));
}

TEST(Tokenizer, AFileIsTokenizedInOrderUpToItsFirstBrokenRecord) {
  const ScratchFolder scratch;
  std::string records = "{\"text\": \"a\", \"score\": NaN}\n";
  std::string wanted = "[97]\n";
  for (int i = 0; i < 2000; ++i) {
    records += fmt::format("{{\"text\": \"{}<|endoftext|>\", \"note\": \"{:500}\"}}\n", i % 10, "");
    wanted += fmt::format("[{},256]\n", '0' + i % 10);
  }
  for (const char* broken : {"{\"body\": 1}", "{\"text\": "}) {
    std::string lines;
    EXPECT_THAT(
        [&] {
          tokenize_file(make_tokenizer({}), scratch.write("a.jsonl", records + broken),
                        {.threads = 3}, [&](std::string_view more) { lines += more; });
        },
        refuses("a.jsonl:2002"));
    EXPECT_TRUE(lines == wanted);
  }
}

}  // namespace
}  // namespace lockstep::testing
