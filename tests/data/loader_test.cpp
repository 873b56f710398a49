#include "data/loader.h"

#include <algorithm>

#include "data/show_rows.h"
#include "data/worker_pool.h"
#include "tests/data/helpers.h"
#include "tests/support/scratch_folder.h"

namespace lockstep::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::MatchesRegex;

class Loader : public ::testing::Test {
 protected:
  Loader() {
    data.seq_len = 8;
    std::string records;
    for (int i = 0; i < 23; ++i) {
      records += fmt::format("{{\"text\": \"{}\"}}\n",
                             std::string(i % 11 + 1, static_cast<char>('a' + i)));
    }
    use(records);
  }

  void use(std::string_view records) { data.train = {{folder.write("a.jsonl", records)}}; }

  DataLoader make(int64_t rank = 0, int64_t ranks = 1) const {
    LoaderOptions own = options;
    own.rank = rank;
    own.ranks = ranks;
    return {data, own, [](std::string_view) {}};
  }

  ScratchFolder folder;
  DataOptions data;
  LoaderOptions options{.global_batch = 5, .micro_batch = 2, .vocab_size = 257};
};

std::vector<Ids> contents(const MicroBatch& batch) {
  return {batch.input_ids, batch.targets, batch.document_lengths, batch.places};
}

// `part` must hold exactly the micro-batches of `all` that go to its rank.
void expect_share(const StepBatch& part, const StepBatch& all, size_t rank, size_t ranks) {
  const auto totals = [](const StepBatch& step) {
    return std::vector{step.total_micro_batches, step.total_rows, step.total_inputs,
                       step.total_targets};
  };
  EXPECT_EQ(totals(part), totals(all));
  size_t own = 0;
  for (size_t m = rank; m < all.micro_batches.size(); m += ranks) {
    EXPECT_EQ(contents(part.micro_batches.at(own++)), contents(all.micro_batches[m]));
  }
  EXPECT_EQ(part.micro_batches.size(), own);
}

TEST_F(Loader, TargetsStayInsideTheirDocumentsAndCrossCuts) {
  use(R"({"input_ids": [1, 256, 3]} {"input_ids": [4, 5]}
{"input_ids": [6, 7, 8, 9, 10], "labels": [6, -100, 8, 9, 10]})");
  data.shuffle = false;
  options.epochs = 1;
  data.packing = Packing::split;
  const StepBatch step = make().next().batch;
  ASSERT_EQ(step.micro_batches.size(), 1);
  const MicroBatch& batch = step.micro_batches[0];
  EXPECT_THAT(batch.input_ids, ElementsAre(1, 256, 3, 4, 5, 6, 7, 8, 9, 10));
  EXPECT_THAT(batch.targets, ElementsAre(256, 3, -100, 5, -100, -100, 8, 9, 10, -100));
  EXPECT_THAT(batch.document_lengths, ElementsAre(3, 2, 3, 2));
  EXPECT_EQ(step.total_rows, 2);
  EXPECT_EQ(step.total_inputs, 10);
  EXPECT_EQ(step.total_targets, 6);

  data.packing = Packing::none;
  data.overlong = Overlong::truncate;
  data.seq_len = 4;
  const StepBatch apart = make().next().batch;
  EXPECT_THAT(apart.micro_batches.at(0).places, ElementsAre(0, 1, 2, 4, 5));
  EXPECT_THAT(apart.micro_batches.at(1).places, ElementsAre(8, 9, 10, 11));
  EXPECT_THAT(apart.micro_batches.at(1).targets, ElementsAre(-100, 8, 9, 10));
}

TEST_F(Loader, RanksShareTheRowsOfOneRank) {
  options.epochs = 2;
  for (const int64_t ranks : {2, 3, 4}) {
    for (int64_t rank = 0; rank < ranks; ++rank) {
      DataLoader alone = make();
      DataLoader part = make(rank, ranks);
      ASSERT_EQ(part.steps_left(), 8);
      while (part.steps_left() > 0) {
        const LoadedStep all = alone.next();
        const LoadedStep own = part.next();
        EXPECT_EQ(own.position, all.position);
        expect_share(own.batch, all.batch, rank, ranks);
      }
      EXPECT_THROW(part.next(), Error);
    }
  }
}

TEST_F(Loader, ResumesMidEpochOnAnotherRankCountAndPath) {
  data.packing = Packing::whole;
  DataLoader unbroken = make();
  DataLoader saved = make(1, 2);
  std::string position;
  for (int step = 0; step < 7; ++step) {
    unbroken.next();
    position = saved.next().position;
  }
  EXPECT_EQ(saved.position(), position);
  std::filesystem::rename(folder / "a.jsonl", folder / "moved.jsonl");
  data.train = {{folder / "moved.jsonl"}};
  DataLoader resumed = make(2, 3);
  resumed.next();  // What it prefetched must not survive the seek.
  resumed.seek(position, 7);
  for (int step = 0; step < 7; ++step)
    expect_share(resumed.next().batch, unbroken.next().batch, 2, 3);
}

TEST_F(Loader, NamesTheSourceThatDiffersAndForksFromIt) {
  data.train.push_back({folder.write("b.txt", "before")});
  DataLoader parent = make();
  const std::string position = parent.next().position;
  folder.write("b.txt", "after");
  DataLoader edited = make();
  EXPECT_EQ(edited.fingerprints()[0].hash, parent.fingerprints()[0].hash);
  EXPECT_THAT([&] { edited.seek(position, 7); }, refuses("b.txt differs"));
  edited.fork(position, 1);
  const Position forked = position_from_json(edited.position());
  EXPECT_EQ(forked.cursors[0], position_from_json(position).cursors[0]);
  EXPECT_EQ(forked.cursors[1].drawn, 0);
  data.train.pop_back();
  EXPECT_THAT([&] { make().seek(position, 7); }, refuses("has 1 source, but the run had 2"));
}

TEST_F(Loader, ValidationCoversEveryTargetOnceInFileOrder) {
  EXPECT_FALSE(make().has_validation());
  data.valid = data.train;
  data.overlong = Overlong::drop;
  std::vector<StepBatch> batches;
  make().for_each_validation_batch(0, [&](const StepBatch& batch) { batches.push_back(batch); });
  Ids letters;
  int64_t targets = 0;
  for (const StepBatch& batch : batches) {
    targets += batch.total_targets;
    for (const MicroBatch& micro : batch.micro_batches) {
      std::ranges::copy_if(micro.input_ids, std::back_inserter(letters),
                           [](int id) { return id < 256; });
    }
  }
  EXPECT_EQ(targets, 66 + 66 + 1);
  EXPECT_EQ(std::ssize(letters), targets);
  EXPECT_TRUE(std::ranges::is_sorted(letters));

  size_t calls = 0;
  make(3, 4).for_each_validation_batch(
      0, [&](const StepBatch& batch) { expect_share(batch, batches.at(calls++), 3, 4); });
  EXPECT_EQ(calls, batches.size());
}

TEST_F(Loader, PacksEachValidationSourceAsIfItWereAlone) {
  const auto ids_of = [&](size_t source) {
    std::vector<std::vector<Ids>> batches;
    make().for_each_validation_batch(source, [&](const StepBatch& batch) {
      EXPECT_EQ(batch.documents.at(0).source, source);
      for (const MicroBatch& micro : batch.micro_batches) batches.push_back(contents(micro));
    });
    return batches;
  };
  data.valid = data.train;
  const auto alone = ids_of(0);
  data.valid.insert(data.valid.begin(), {folder.write("b.txt", "ab")});
  EXPECT_EQ(ids_of(1), alone);
  EXPECT_THAT(ids_of(0).at(0).at(0), ElementsAre('a', 'b', 256));
}

TEST_F(Loader, EveryRankKnowsWhereEachDocumentCameFrom) {
  std::string letters;
  for (int i = 0; i < 100; ++i) letters += "é";
  use(fmt::format("{{\"text\": \"a\"}}\n\n{{\"text\": \"\\u001b\\n!{}\"}}\n", letters));
  data.shuffle = false;
  data.seq_len = 200;
  options.micro_batch = 1;
  DataLoader loader = make(1, 2);
  const StepBatch step = loader.next().batch;
  EXPECT_EQ(step.documents, make().next().batch.documents);
  EXPECT_EQ(step.documents.at(step.micro_batches.at(0).first_document),
            (StepDocument{.document = 1, .offset = 198, .length = 6, .row = 1, .targets = 5}));
  const DocumentEvidence evidence = loader.describe(step.documents[1]);
  EXPECT_EQ(evidence.file, folder / "a.jsonl");
  EXPECT_EQ(evidence.line, 3);
  EXPECT_EQ(evidence.excerpt, "\\x1b\\n!" + letters.substr(0, 116) + "…");
}

TEST_F(Loader, GoingBackToLeaveRowsOutEqualsBeingToldFromTheStart) {
  DataLoader loader = make();
  const std::string position = loader.next().position;
  loader.next();
  const StepBatch bad = loader.next().batch;
  const RowRanges rows{{bad.first_row, bad.end_row - 1}};
  EXPECT_THAT(rows, ElementsAre(RowRange{10, 14}));
  loader.leave_out(rows);
  loader.seek(position, 1);
  data.leave_out_rows = rows;
  DataLoader told = make();
  told.next();
  for (int step = 2; step < 6; ++step) {
    const StepBatch batch = loader.next().batch;
    EXPECT_EQ(batch.documents.at(0).row, 5 * (step < 3 ? step - 1 : step));
    expect_share(batch, told.next().batch, 0, 1);
  }
}

TEST_F(Loader, TellsThePassesOverEachSource) {
  const auto passes = [&] {
    std::vector<std::string> lines;
    make().announce_passes(10, [&](std::string_view line) { lines.emplace_back(line); });
    return lines;
  };
  data.train = {{folder.write("a.txt", std::string(99, 'a')), 3},
                {folder.write("b.txt", std::string(399, 'b'))}};
  EXPECT_THAT(
      passes(),
      ElementsAre(MatchesRegex(".* 3.00 passes over .*a.txt .100 tokens., 75% of the mix"),
                  MatchesRegex(".* 0.25 passes over .*b.txt .400 tokens., 25% of the mix")));
  options.epochs = 2;
  EXPECT_THAT(passes, refuses("use train.steps, or leave the weights out"));
  data.train[0].weight.reset();
  EXPECT_THAT(passes(), ElementsAre(MatchesRegex(".* 2.00 passes .* 20% .*"),
                                    MatchesRegex(".* 2.00 passes .* 80% .*")));
  data.train.resize(9, SourceOptions(data.train[0]));
  EXPECT_THAT(passes(), ElementsAre(MatchesRegex(".* 2.00 passes over 9 sources .1,200 tokens.*")));
  options.pairs = true;
  EXPECT_THAT(passes, refuses("dpo takes records with"));
}

TEST_F(Loader, RefusesAStepTooLargeToNumber) {
  options.global_batch = int64_t{1} << 28;
  EXPECT_THAT([&] { make(); }, refuses("passes the limit of 2147483647 inputs"));
}

TEST(WorkerPool, HandsOverItemsAndThenTheError) {
  WorkerPool<int> workers(2);
  for (int i = 0; i <= 5; ++i) {
    workers.submit([i] {
      if (i == 5) refuse("no more");
      return i;
    });
  }
  for (int i = 0; i < 5; ++i) EXPECT_EQ(workers.take(), i);
  EXPECT_THAT([&] { workers.take(); }, refuses("no more"));
}

TEST(ShowRows, PositionsRestartAndPaddingIsOnlyCounted) {
  const Corpus corpus{counting_source({3, 2})};
  EXPECT_EQ(row_as_json(corpus, {{0, 0, 0, 3}, {0, 1, 0, 2}}, 5, 8),
            R"({"input_ids":[0,1,2,3,4],"positions":[0,1,2,0,1],"targets":[1,2,-100,4,-100],)"
            R"("padding":3,"sources":[{"file":"counting.jsonl","line":1,"offset":0,"length":3},)"
            R"({"file":"counting.jsonl","line":2,"offset":0,"length":2}],"row_number":5})"
            "\n");
}

TEST(ShowRows, TextMarksTargetsAndStaysPrintable) {
  const Corpus corpus{source_of(
      {{{0xC3, 0xA9, 27, 'b', 'c', 300, 256}, {0, 0xA9, 27, -100, 'x', 300, 256}}}, {}, "a")};
  const Tokenizer bytes = make_tokenizer({});
  EXPECT_EQ(row_as_text(corpus, {{0, 0, 0, 7}}, &bytes),
            "--- a:1, tokens 1-7 of 7\né⟦\\x1b⟧b⟦c→x<300><|endoftext|>⟧\n");
  EXPECT_EQ(row_as_text(corpus, {{0, 0, 5, 1}}, nullptr),
            "--- a:1, tokens 6-6 of 7\n<300>⟦<256>⟧\n");
}

}  // namespace
}  // namespace lockstep::testing
