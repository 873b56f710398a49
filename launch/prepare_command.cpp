#include <span>
#include <vector>

#include "core/error.h"
#include "core/file.h"
#include "core/output.h"
#include "data/cache/read_access.h"
#include "data/cache/spool.h"
#include "data/cache/token_cache.h"
#include "data/cleaning/report.h"
#include "data/read_corpus.h"
#include "launch/command.h"
#include "launch/config/load_config.h"

namespace lockstep {
namespace {

// They are text of the corpus, so only those may read them who can read that.
void write_samples(const std::filesystem::path& path, const Corpus& training,
                   const Corpus& validation, const std::string& samples) {
  std::vector<std::filesystem::path> sources;
  for (const Corpus* corpus : {&training, &validation}) {
    for (const Source& source : *corpus) {
      sources.insert(sources.end(), source.files().begin(), source.files().end());
    }
  }
  File file = create_unique_file(path.parent_path());
  const PartialFile partial(file.path());
  file.write(std::as_bytes(std::span(samples)));
  share_with(read_access_of(sources), file);
  file.sync();
  rename_durably(file.path(), path);
}

void write_preparation_report(const std::filesystem::path& folder, const std::string& json,
                              const Corpus& training, const Corpus& validation,
                              const CleaningOptions& cleaning, const Notify& notify) {
  make_folders(folder);
  replace_file(folder / "report.json", json);
  const std::string samples = dropped_samples_jsonl(training, validation, cleaning);
  write_samples(folder / "dropped.jsonl", training, validation, samples);
  if (samples.empty()) return;
  notify("samples of what was dropped are in " + (folder / "dropped.jsonl").string());
}

ExitStatus run_prepare(const Invocation& call) {
  const Config config =
      load_config(call.value("CONFIG"), call.values.at("--set"), ConfigUse::reading_data);
  DataOptions data = config.data;
  // As if chosen, so that a folder that cannot be written is refused: a temporary file is no use.
  data.cache_dir = cache_folder(data);
  if (data.cache_dir->empty()) refuse("HOME is not set, so the cache needs a data.cache_dir");
  const int64_t vocab_size = config.model.shape.vocab_size;
  const Corpus training = prepare_corpus(Split::train, data, vocab_size, call.notify);
  const Corpus validation = prepare_corpus(Split::valid, data, vocab_size, call.notify);

  // Before the checks, since the report explains a source that cleaning has emptied.
  const std::string json = preparation_json(training, validation, data.clean);
  write_preparation_report(config.run.dir / "prepare", json, training, validation, data.clean,
                           call.notify);
  check_corpus(Split::train, training, data, call.notify);
  check_corpus(Split::valid, validation, data, call.notify);
  call.notify("the tokens are cached in " + data.cache_dir->string());
  call.has("--json") ? print_json(json)
                     : print_text(preparation_table(training, validation, data.clean));
  return ExitStatus::done;
}

}  // namespace

Command prepare_command() {
  return {.name = "prepare",
          .summary = "Clean and tokenize the corpus ahead of training, and report on it",
          .example = "lockstep prepare configs/demo.yaml --set data.clean.exact_duplicates=true",
          .arguments = {{"CONFIG", Argument::Kind::required, "", "A YAML config, or a run folder"},
                        {"--json", Argument::Kind::flag, "", "Print the report as one JSON line"},
                        set_argument()},
          .run = run_prepare};
}

}  // namespace lockstep
