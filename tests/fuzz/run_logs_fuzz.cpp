// The input is each log of a run: nothing in it may become markup in the report.
#include "monitor/report/html_report.h"
#include "tests/fuzz/fuzz_target.h"
#include "tests/support/scratch_folder.h"

namespace lockstep::testing {

void fuzz(std::string_view input) {
  static const ScratchFolder run;
  for (const char* name : {"metrics.jsonl", "events.jsonl", "summary.json"}) run.write(name, input);
  const std::vector<RunHistory> runs = {read_run_history(run.path(), [](std::string_view) {})};
  require(html_report(runs).find("<x") == std::string::npos, "the run's text became markup");
}

}  // namespace lockstep::testing
