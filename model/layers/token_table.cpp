#include "model/layers/token_table.h"

#include <memory>

#include "autograd/row_overlay.h"
#include "model/token_tables.h"

namespace lockstep::nn {

TokenTable::TokenTable(Model& model, const std::string& name)
    : row_ids_(model.options().lora.trainable_token_indices) {
  const ModelShape& shape = model.options().shape;
  const Parameter table{.name = name,
                        .shape = {shape.vocab_size, shape.hidden_size},
                        .slice = split_slice(0, shape.vocab_size, 1, model.tensor_part())};
  first_id_ = table.slice.first;
  table_ = model.declare({Kind::matrix, {table}});
  if (row_ids_.empty() || model.trains_whole(name)) return;
  // Each tensor rank holds all of these rows.
  const auto rows = [&](Kind kind, const char* ending) {
    return model.declare_adapter({kind, {rows_of(table, ending, std::ssize(row_ids_))}});
  };
  rows_ = {rows(Kind::matrix, kTrainedRows).weight,
           rows(Kind::saved_rows, kStartingRows).without_adapters};
}

void TokenTable::share_with_this_unit(Model& model) const {
  model.share(table_);
  model.share(rows_);
}

Weight TokenTable::weight(const Pass& pass) const {
  Weight table = pass[table_];
  if (const Weight rows = pass[rows_]) {
    table.set_overlay(std::make_shared<RowOverlay>(rows, row_ids_, first_id_, table.rows()));
  }
  return table;
}

}  // namespace lockstep::nn
