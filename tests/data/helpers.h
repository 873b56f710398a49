#pragma once

#include <gmock/gmock.h>

#include <cstdint>
#include <string>
#include <vector>

#include "core/error.h"
#include "data/row_stream.h"
#include "data/source.h"

namespace lockstep::testing {

using Ids = std::vector<int32_t>;

inline auto refuses(const std::string& words) {
  return ::testing::ThrowsMessage<InputError>(::testing::HasSubstr(words));
}

// Documents of the given lengths, whose tokens count up from `first_id`.
inline Source counting_source(const std::vector<int64_t>& lengths, int32_t first_id = 0) {
  Source source("counting");
  source.begin_file("counting.jsonl");
  for (const int64_t length : lengths) {
    Ids ids(length);
    for (int32_t& id : ids) id = first_id++;
    source.add(source.documents() + 1, ids, {});
  }
  return source;
}

inline Ids inputs_of(const Corpus& corpus, const std::vector<Row>& rows) {
  Ids ids;
  for (const Row& row : rows) {
    for (const auto& [source, document, offset, length] : row) {
      const auto tokens = corpus[source].tokens(document).subspan(offset, length);
      ids.insert(ids.end(), tokens.begin(), tokens.end());
    }
  }
  return ids;
}

}  // namespace lockstep::testing
