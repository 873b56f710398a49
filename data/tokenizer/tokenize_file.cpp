#include "data/tokenizer/tokenize_file.h"

#include <fmt/ranges.h>

#include "core/error.h"
#include "core/text.h"
#include "core/text_file.h"
#include "data/formats/json_scanner.h"
#include "data/formats/unpacked_file.h"
#include "data/records/json_record.h"
#include "data/tokenizer/json_document.h"
#include "data/worker_pool.h"

namespace lockstep {
namespace {

constexpr size_t kTokenizeBatchBytes = 256 << 10;

using NumberedRecords = std::vector<std::pair<int64_t, std::string>>;

struct TokenizedLines {
  std::string text;
  std::string fault;  // that cut it short
};

nlohmann::json lenient_record(std::string_view text) {
  try {
    return parse_json_document(text);
  } catch (const InputError&) {
    return parse_json_document(with_non_finite_as_null(text));
  }
}

std::string decoded_record(const Tokenizer& tokenizer, const nlohmann::json& record) {
  const nlohmann::json& values = member_or_null(record, "input_ids");
  if (!values.is_array()) refuse("the record has no list \"input_ids\"");
  std::vector<int32_t> ids;
  for (const nlohmann::json& id : values) {
    if (!id.is_number_unsigned() || id >= tokenizer.vocabulary().size)
      refuse("{:.40} is not an id of the tokenizer", id.dump());
    ids.push_back(id.get<int32_t>());
  }
  return nlohmann::json(tokenizer.decode(ids)).dump();
}

TokenizedLines tokenize_records(const Tokenizer& tokenizer, const NumberedRecords& records,
                                const std::filesystem::path& path, const TokenizeOptions& options) {
  TokenizedLines result;
  std::vector<int32_t> ids;
  for (const auto& [line, json_text] : records) {
    try {
      const nlohmann::json record = lenient_record(json_text);
      if (options.decode) {
        result.text += decoded_record(tokenizer, record);
      } else {
        const nlohmann::json& text = member_or_null(record, options.text_field);
        if (!text.is_string())
          refuse("the record has no string \"{}\"", printable(options.text_field));
        ids.clear();
        tokenizer.encode(text.get_ref<const std::string&>(), ids, options.special);
        result.text += fmt::format("[{}]", fmt::join(ids, ","));
      }
      result.text += '\n';
    } catch (const InputError& error) {
      result.fault = fmt::format("{}: {}", file_and_line(path, line), error.what());
      break;
    }
  }
  return result;
}

}  // namespace

void tokenize_file(const Tokenizer& tokenizer, const std::filesystem::path& path,
                   const TokenizeOptions& options,
                   const std::function<void(std::string_view)>& write) {
  UnpackedFile contents(path);
  LineReader lines(
      path, [&](std::span<std::byte> buffer) { return contents.read(buffer); }, kMostRecordBytes);
  JsonScanner scanner(lines);
  WorkerPool<TokenizedLines> workers(options.threads);
  std::string reading_fault;
  for (bool more = true; more;) {
    NumberedRecords records;
    try {
      for (size_t bytes = 0; more && bytes < kTokenizeBatchBytes;) {
        const auto record = scanner.next();
        more = record.has_value();
        if (record) bytes += records.emplace_back(scanner.line(), *record).second.size();
      }
    } catch (const InputError& error) {
      reading_fault = error.what();
      more = false;
    }
    workers.submit([&, batch = std::move(records)] {
      return tokenize_records(tokenizer, batch, path, options);
    });
    while (workers.pending() > (more ? 2 * options.threads : 0)) {
      const TokenizedLines done = workers.take();
      write(done.text);
      if (!done.fault.empty()) refuse("{}", done.fault);
    }
  }
  if (!reading_fault.empty()) refuse("{}", reading_fault);
}

}  // namespace lockstep
