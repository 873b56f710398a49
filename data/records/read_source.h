#pragma once

#include <cstdint>
#include <functional>

#include "data/formats/data_file.h"
#include "data/records/document_maker.h"
#include "data/records/source_notes.h"

namespace lockstep {

struct DocumentUse {
  // Called on any thread. With it, documents come whole and with their text.
  std::function<void(Document&)> judge;
  // Called on the caller's thread, in file order; not for empty or broken records.
  std::function<void(const Document&)> take;
  // Is told how many bytes of the files have been dealt with.
  std::function<void(int64_t)> progress;
};

// Reads and tokenizes the files of one source, with a bounded amount in flight. Neither the result
// nor the fault that is reported depends on the number of threads.
void read_source(const SourceFiles& source, const DocumentMaker& maker, const DocumentUse& use,
                 SourceNotes& notes);

}  // namespace lockstep
