
#include <algorithm>
#include <optional>
#include <set>
#include <string_view>

#include "core/error.h"
#include "core/text.h"
#include "core/text_file.h"
#include "data/formats/json_scanner.h"
#include "data/formats/tables/csv_header.h"
#include "data/formats/tables/csv_rows.h"
#include "data/formats/tables/row_output.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMisplacedQuote =
    "a cell has text or spaces outside its quotes; a quoted cell must begin and end with its "
    "quotes, and each quotation mark inside it must be doubled (\"\")";

// The rows that such a cell swallows cannot be told from its text, so it cannot just be skipped.
void refuse_runaway_quote(const fs::path& path, const CsvRow& row) {
  const std::string place = file_and_line(path, row.line);
  if (row.quotes == CsvRow::Quotes::unclosed) {
    refuse(
        "{}: a cell of this row opens a quote that is not closed before the end of the file, or "
        "within {}",
        place, format_bytes(kMostRecordBytes));
  }
  if (row.quotes == CsvRow::Quotes::misplaced && row.last_line > row.line) {
    refuse("{}: {}", place, kMisplacedQuote);
  }
}

void refuse_repeated_names(const fs::path& path, const CsvHeader& header) {
  std::set<std::string_view> seen;
  for (const std::string& name : header.names) {
    if (name.empty() || seen.insert(name).second) continue;
    refuse("{}: the header names the column \"{:.100}\" twice", file_and_line(path, header.line),
           name);
  }
}

// Empty if there is none. Spreadsheets pad rows with empty cells, which do not count.
std::string fault_of(const CsvRow& row, const CsvHeader& header) {
  if (row.quotes == CsvRow::Quotes::misplaced) return std::string(kMisplacedQuote);
  const auto used_width = [](const std::vector<std::string>& cells) {
    size_t width = cells.size();
    while (width > 0 && cells[width - 1].empty()) --width;
    return width;
  };
  const bool is_short = row.cells.size() < used_width(header.names);
  if (!is_short && used_width(row.cells) <= header.names.size()) return {};
  return fmt::format("the row has {} cell{}, and the header in line {} has {}{}", row.cells.size(),
                     row.cells.size() == 1 ? "" : "s", header.line, header.names.size(),
                     is_short ? "" : "; a cell that holds the delimiter must stand between quotes");
}

std::string csv_row_as_json(const CsvRow& row, const CsvHeader& header) {
  std::string json = "{";
  for (size_t i = 0; i < std::min(row.cells.size(), header.names.size()); ++i) {
    const std::string& name = header.names[i];
    if (name.empty() && row.cells[i].empty()) continue;
    if (json.size() > 1) json += ',';
    append_json_string(name.empty() ? fmt::format("column {}", i + 1) : name, json);
    json += ':';
    append_json_string(row.cells[i], json);
  }
  return json + '}';
}

}  // namespace

void print_csv_rows(const fs::path& path, const std::vector<std::string>& known) {
  const std::optional<CsvHeader> header = find_csv_header(path, known);
  if (!header) return;
  refuse_repeated_names(path, *header);
  CsvRows rows(path, header->dialect);
  while (const std::optional<CsvRow> row = rows.next()) {
    refuse_runaway_quote(path, *row);
    if (row->line <= header->line || filled_cells(*row) == 0) continue;
    // Joining files leaves their headers inside.
    if (trimmed_cells(*row) == header->cells) continue;
    if (const std::string fault = fault_of(*row, *header); !fault.empty()) {
      print_broken_row(row->line, rows.bytes_read(), fault);
    } else {
      print_row(row->line, rows.bytes_read(), csv_row_as_json(*row, *header));
    }
  }
}

}  // namespace lockstep
