#include "data/tokenizer/read_tokenizer.h"

#include <xxhash.h>

#include <array>
#include <filesystem>

#include "core/error.h"
#include "core/file.h"
#include "core/lfs_pointer.h"
#include "core/text.h"
#include "core/text_file.h"
#include "data/tokenizer/json_document.h"
#include "data/tokenizer/tokenizer_config.h"
#include "data/tokenizer/unicode.h"

namespace lockstep {
namespace {

constexpr int64_t kMostTokenizerBytes = int64_t{256} << 20;
// The last four are not read, but other programs want them in an export.
constexpr auto kTokenizerCompanions = std::to_array<const char*>(
    {"tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja",
     "chat_template.json", "generation_config.json", "config.json", "added_tokens.json",
     "vocab.json", "merges.txt", "tokenizer.model"});

// Ids 0 to 255 are the bytes of UTF-8, and 256 ends a document.
FileTexts byte_tokenizer_texts() {
  std::string vocab;
  for (int byte = 0; byte < 256; ++byte) {
    const char* escape = byte == '"' || byte == '\\' ? "\\" : "";
    vocab += fmt::format(R"({}"{}{}": {})", byte == 0 ? "" : ", ", escape,
                         in_byte_alphabet(std::string(1, static_cast<char>(byte))), byte);
  }
  constexpr std::string_view kLayout = R"({{
  "version": "1.0",
  "added_tokens": [{{"id": 256, "content": "<|endoftext|>", "special": true, "normalized": false,
                    "single_word": false, "lstrip": false, "rstrip": false}}],
  "pre_tokenizer": {0},
  "decoder": {0},
  "model": {{"type": "BPE", "merges": [], "vocab": {{{1}}}}}
}}
)";
  constexpr std::string_view kByteLevel =
      R"({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false})";
  return {{"tokenizer.json", fmt::format(kLayout, kByteLevel, vocab)},
          {"tokenizer_config.json", R"({"eos_token": "<|endoftext|>"})"}};
}

// Byte for byte, unless an editor saved it with a byte-order mark.
std::string tokenizer_file_text(const std::filesystem::path& path) {
  // tokenizer.model is only passed on.
  if (path.extension() != ".model") refuse_lfs_pointer(path);
  std::string text = read_file(path, kMostTokenizerBytes);
  const bool marked = text.starts_with("\xEF\xBB\xBF") || text.starts_with("\xFF\xFE") ||
                      text.starts_with("\xFE\xFF");
  if (!marked || path.extension() == ".model") return text;
  return read_text_file(path, kMostTokenizerBytes);
}

// Named templates have a folder of their own. They move into tokenizer_config.json, which
// transformers reads too, so that a tokenizer stays a flat list of files.
void gather_named_templates(const std::filesystem::path& folder, TokenizerFiles& files) {
  std::map<std::string, std::string> templates;
  std::error_code absent;
  for (const auto& entry :
       std::filesystem::directory_iterator(folder / "additional_chat_templates", absent)) {
    if (entry.path().extension() == ".jinja")
      templates[entry.path().stem()] = tokenizer_file_text(entry.path());
  }
  if (templates.empty()) return;
  templates.merge(read_tokenizer_config(files).chat_templates);
  nlohmann::json config = settings_in(files, "tokenizer_config.json");
  config["chat_template"] = template_setting(templates);
  files.texts["tokenizer_config.json"] = settings_text(config);
  files.texts.erase("chat_template.jinja");
}

}  // namespace

TokenizerFiles read_tokenizer_files(const std::string& name) {
  if (name == "bytes") return {name, byte_tokenizer_texts()};
  std::error_code absent;
  std::filesystem::path file = name;
  if (std::filesystem::is_directory(file, absent)) file /= "tokenizer.json";
  if (file.extension() == ".model" || file.filename() == "vocab.json") {
    refuse(
        "{} is an older form of tokenizer, which is not supported; save it as a tokenizer.json "
        "with transformers' save_pretrained",
        printable(name));
  }
  TokenizerFiles files{file, {{"tokenizer.json", tokenizer_file_text(file)}}};
  // Beside a file of another name they may be another tokenizer's.
  if (file.filename() != "tokenizer.json") return files;
  for (const char* companion : kTokenizerCompanions) {
    const std::filesystem::path path = file.parent_path() / companion;
    if (!std::filesystem::is_regular_file(path, absent)) continue;
    files.texts[companion] = tokenizer_file_text(path);
  }
  gather_named_templates(file.parent_path(), files);
  return files;
}

std::string tokenizer_hash(const std::string& name) {
  uint64_t hash = 0;
  try {
    for (const auto& [file, text] : read_tokenizer_files(name).texts) {
      hash = XXH3_64bits_withSeed(file.data(), file.size(), hash);
      hash = XXH3_64bits_withSeed(text.data(), text.size(), hash);
    }
  } catch (const InputError&) {
    return "unreadable";
  }
  return fmt::format("{:016x}", hash);
}

}  // namespace lockstep
