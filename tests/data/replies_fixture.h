#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "data/tokenizer/read_tokenizer.h"
#include "tests/data/reading_fixture.h"

namespace lockstep::testing {

// The records of these tests spell a message as U(x) or A(x).
inline std::string with_turns(std::string record) {
  for (size_t at = 0; (at = record.find('(')) != std::string::npos;) {
    const size_t end = record.find(')', at);
    record.replace(at - 1, end - at + 2,
                   fmt::format(R"({{"role": "{}", "content": "{}"}})",
                               record[at - 1] == 'U' ? "user" : "assistant",
                               record.substr(at + 1, end - at - 1)));
  }
  return record;
}

// Records with replies, under the bytes tokenizer and ChatML.
class ReplyRecords : public Reading {
 protected:
  // A record, and what is expected of it.
  using Cases = std::vector<std::pair<std::string, std::string>>;

  ReplyRecords() { options.chat_template = "chatml"; }

  // With ChatML's marks shortened to < and >, and line ends as spaces.
  std::vector<std::string> marked(const std::string& records) {
    std::vector<std::string> texts = texts_of(read("a.jsonl", with_turns(records)), true);
    for (std::string& text : texts) {
      for (const auto& [mark, brief] :
           Cases{{"<|im_start|>", "<"}, {"<|im_end|>", ">"}, {"\n", " "}}) {
        for (size_t at = 0; (at = text.find(mark)) != std::string::npos;) {
          text.replace(at, mark.size(), brief);
        }
      }
    }
    return texts;
  }

  void expect_documents(const Cases& cases) {
    for (const auto& [record, expected] : cases) {
      EXPECT_THAT(marked("[" + record + "]"), ElementsAre(expected)) << record;
    }
  }

  void expect_refusals(const Cases& cases) {
    for (const auto& [record, fault] : cases) {
      EXPECT_THAT(refusal(with_turns(record)), HasSubstr(fault)) << record;
    }
  }

  // The bytes tokenizer in a folder, with `settings` added to its tokenizer_config.json.
  void use_tokenizer_folder(const nlohmann::json& settings) {
    FileTexts texts = read_tokenizer_files("bytes").texts;
    nlohmann::json config = nlohmann::json::parse(texts.at("tokenizer_config.json"));
    config.update(settings);
    folder.write("tokenizer/tokenizer_config.json", config.dump());
    options.tokenizer = folder.write("tokenizer/tokenizer.json", texts.at("tokenizer.json"));
    options.chat_template = "auto";
  }
};

}  // namespace lockstep::testing
