#include <algorithm>
#include <map>
#include <set>

#include "checkpoint/resume_policy.h"
#include "config/keys.h"
#include "launch/config/user_settings.h"
#include "launch/program.h"
#include "tests/launch/config_fixture.h"

namespace lockstep::testing {
namespace {

using ::testing::HasSubstr;

const std::filesystem::path kDocs = LOCKSTEP_SOURCE_DIR "/docs";

std::vector<std::string> cut_at(const std::string& text, std::string_view mark) {
  std::vector<std::string> parts;
  size_t start = 0;
  for (size_t end = 0; (end = text.find(mark, start)) != std::string::npos;
       start = end + mark.size()) {
    parts.push_back(text.substr(start, end - start));
  }
  parts.push_back(text.substr(start));
  return parts;
}

std::string without_backticks(std::string text) {
  std::erase(text, '`');
  return text;
}

// Only the keys that are required.
constexpr const char* kLeastConfig =
    "model: {hidden_size: 32, num_hidden_layers: 2, num_attention_heads: 4}\n"
    "data: {train: a.txt}\n"
    "train: {steps: 10}\n";

struct KeyRow {
  std::string key, usual, meaning, on_resume;
};

std::vector<KeyRow> reference_rows() {
  std::vector<KeyRow> rows;
  for (const auto& file : std::filesystem::directory_iterator(kDocs / "keys")) {
    for (const std::string& line : cut_at(contents_of(file.path()), "\n")) {
      if (!line.starts_with("| `")) continue;
      const auto cells = cut_at(line.substr(2, line.size() - 4), " | ");
      rows.push_back({without_backticks(cells.at(0)), without_backticks(cells.at(1)), cells.at(2),
                      cells.at(3)});
    }
  }
  return rows;
}

// A default that the reference gives in words, and what those come to in that config with
// `given` set. Without a value the key is required.
struct WordedDefault {
  std::string key, words, given, value;
};

std::vector<WordedDefault> worded_defaults() {
  const std::string gpt2 = "model.family=gpt2";
  const std::string deepseek = "model.family=deepseek_v3";
  return {{"data.train", "required"},
          {"model.hidden_size", "required"},
          {"model.num_hidden_layers", "required"},
          {"model.num_attention_heads", "required"},
          {"train.steps", "this or epochs is required"},
          {"run.dir", "runs/<config's name> in the working directory", "", "runs/job"},
          {"model.num_key_value_heads", "the query heads", "", "4"},
          {"model.head_dim", "hidden size / heads", "", "8"},
          {"model.intermediate_size", "8/3 of the hidden size, rounded up to a multiple of 64", "",
           "128"},
          {"model.intermediate_size", "in gpt2, 4 times", "model={family: gpt2, hidden_size: 40}",
           "160"},
          {"model.vocab_size", "the tokenizer's", "", "257"},
          {"model.bias", "true in gpt2", gpt2, "true"},
          {"model.max_position_embeddings", "2048", "", "2048"},
          {"model.max_position_embeddings", "(gpt2: 1024)", gpt2, "1024"},
          {"model.max_position_embeddings", "data.seq_len if longer", "data.seq_len=5000", "5000"},
          {"model.kv_lora_rank", "4 x hidden size / heads",
           "model={family: deepseek_v3, num_attention_heads: 8}", "16"},
          {"model.qk_nope_head_dim", "hidden size / heads", deepseek, "8"},
          {"model.qk_rope_head_dim", "half of hidden size / heads, made even", deepseek, "4"},
          {"model.v_head_dim", "qk_nope_head_dim",
           "model={family: deepseek_v3, qk_nope_head_dim: 6}", "6"},
          {"model.rope_interleave", "true in deepseek_v3", deepseek, "true"},
          {"lora.alpha", "the rank", "lora.rank=3", "3"},
          {"lora.targets", "all", "lora.rank=3", "all-linear"}};
}

class Reference : public ConfigTest {
 protected:
  void expect_default(const std::string& key, const std::string& value,
                      const std::string& given) const {
    std::vector<std::string> sets;
    if (!given.empty()) sets.push_back(given);
    const std::string unset = load(kLeastConfig, sets).values.at(key);
    sets.push_back(key + '=' + value);
    EXPECT_EQ(load(kLeastConfig, sets).values.at(key), unset)
        << key << " is said to default to " << value;
  }
};

TEST_F(Reference, ListsEveryKeyOnceAndNoOther) {
  std::vector<std::string> listed;
  for (const KeyRow& row : reference_rows()) listed.push_back(row.key);
  EXPECT_THAT(listed, ::testing::UnorderedElementsAreArray(key_names()));
}

TEST_F(Reference, SettingAKeyToItsStatedDefaultChangesNothing) {
  for (const KeyRow& row : reference_rows()) {
    bool is_worded = false;
    for (const WordedDefault& worded : worded_defaults()) {
      if (worded.key != row.key) continue;
      is_worded = true;
      EXPECT_THAT(row.usual, HasSubstr(worded.words)) << row.key;
      if (worded.value.empty()) {
        expect_bad_set({row.key + "=null"}, {row.key});
      } else {
        expect_default(row.key, worded.value, worded.given);
      }
    }
    if (is_worded) continue;
    const std::vector<std::string> by_family = cut_at(row.usual, "; in gpt2, ");
    expect_default(row.key, by_family[0], "");
    if (by_family.size() > 1) expect_default(row.key, by_family[1], "model.family=gpt2");
  }
}

TEST_F(Reference, NamesEveryWordThatAKeyTakes) {
  int choices = 0;
  for (const KeyRow& row : reference_rows()) {
    try {
      UserSettings(std::vector{row.key + "=unheard-of"}).to_config();
    } catch (const InputError& error) {
      const std::vector<std::string> parts = cut_at(error.what(), "one of ");
      if (parts.size() < 2) continue;
      ++choices;
      for (const std::string& word : cut_at(cut_at(parts[1], ", not ")[0], ", ")) {
        if (word == row.usual) continue;
        EXPECT_THAT(row.meaning, HasSubstr('`' + word + '`')) << row.key;
      }
    }
  }
  EXPECT_GT(choices, 10);
}

TEST_F(Reference, TellsWhatAResumeDoesWithEachKey) {
  const Config config = load_base();
  for (const KeyRow& row : reference_rows()) {
    // Those are judged by the files that they lead to.
    if (row.on_resume == "by content") continue;
    RunIdentity stored{config.values};
    RunIdentity now = stored;
    now.settings.at(row.key) = "\"changed\"";
    std::string outcome = logged_changes(stored, now, config).empty() ? "free" : "logged";
    try {
      require_same_run(stored, now, config, 0);
    } catch (const InputError&) {
      outcome = "refused";
    }
    EXPECT_THAT(row.on_resume, ::testing::StartsWith(outcome)) << row.key;
  }
}

// Code that begins with one of our sections and a dot is taken for a key, or for `key: value`.
TEST(Migrating, NamesOnlyKeysAndValuesThatExist) {
  const std::vector<std::string> keys = key_names();
  std::set<std::string> sections;
  for (const std::string& key : keys) sections.insert(cut_at(key, ".")[0]);
  int named = 0;
  const std::vector<std::string> spans = cut_at(contents_of(kDocs / "migrating.md"), "`");
  for (size_t i = 1; i < spans.size(); i += 2) {
    const std::vector<std::string> setting = cut_at(spans[i], ": ");
    const std::vector<std::string> parts = cut_at(setting[0], ".");
    if (parts.size() < 2 || !sections.contains(parts[0])) continue;
    ++named;
    EXPECT_THAT(keys, ::testing::Contains(setting[0]));
    if (setting.size() == 1) continue;
    EXPECT_NO_THROW(UserSettings(std::vector{setting[0] + '=' + setting[1]}).to_config())
        << spans[i];
  }
  EXPECT_GT(named, 50);
}

TEST_F(ConfigTest, TheMigratedExampleLoads) {
  const std::string block = cut_at(contents_of(kDocs / "migrating.md"), "```yaml\n").at(1);
  write_waves(scratch / "my-model");
  EXPECT_EQ(load(cut_at(block, "```")[0], {"data.seq_len=16"}).parallel.zero_stage, 3);
}

TEST(CommandsPage, HasEveryCommand) {
  const std::string page = contents_of(kDocs / "commands.md");
  for (const Command& command : all_commands()) {
    EXPECT_THAT(page, HasSubstr("| [`lockstep " + command.name));
  }
}

}  // namespace
}  // namespace lockstep::testing
