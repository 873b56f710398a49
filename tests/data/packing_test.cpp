// Weights, pairs and rows that are left out, on seeded corpora and rules.
#include <numeric>

#include "data/assemble.h"
#include "tests/data/random_rows.h"

namespace lockstep::testing {
namespace {

using ::testing::ElementsAre;

constexpr SourceKinds kPairs{.replies = true, .pairs = true};

RowRules weighted_rules(Dice& dice, const Corpus& corpus) {
  RowRules rules = random_rules(dice);
  rules.epochs.reset();
  double sum = 0;
  for (size_t source = 0; source < corpus.size(); ++source) {
    sum += rules.shares.emplace_back(static_cast<double>(dice.between(source == 0 ? 1 : 0, 20)));
  }
  for (double& share : rules.shares) share /= sum;
  return rules;
}

std::vector<Ids> inputs_by_source(const Corpus& corpus, const std::vector<Row>& rows) {
  std::vector<Ids> ids(corpus.size());
  for (const Row& row : rows) {
    for (const Segment& segment : row) {
      for (const int32_t id : inputs_of(corpus, {{segment}})) ids[segment.source].push_back(id);
    }
  }
  return ids;
}

TEST(Mixing, SharesHoldAfterEveryRowAndEachPassUsesEveryKeptTokenOnce) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    const Corpus corpus = random_corpus(dice);
    const RowRules rules = weighted_rules(dice, corpus);
    const std::vector<Row> rows = RowStream(corpus, rules).next_step(600);
    std::vector<double> placed(corpus.size());
    for (const Row& row : rows) {
      check_shape(corpus, rules, row, false);
      for (const Segment& segment : row)
        placed[segment.source] += static_cast<double>(segment.length);
      const double total = std::accumulate(placed.begin(), placed.end(), 0.0);
      for (size_t source = 0; source < corpus.size(); ++source) {
        ASSERT_LE(placed[source] - rules.shares[source] * total, 2 * rules.seq_len);
      }
    }
    const std::vector<Ids> seen = inputs_by_source(corpus, rows);
    for (size_t source = 0; source < corpus.size(); ++source) {
      EXPECT_TRUE(rules.shares[source] > 0 || seen[source].empty());
      const Ids pass = kept_tokens({corpus[source]}, rules);
      for (auto at = seen[source].begin(); seen[source].end() - at >= std::ssize(pass);
           at += std::ssize(pass)) {
        ASSERT_EQ(sorted({at, at + std::ssize(pass)}), pass);
      }
    }
  }
}

TEST(Mixing, OneLongDocumentDoesNotHoldTheOthersUp) {
  const Corpus corpus{counting_source({5000}), counting_source({5000}, 10000)};
  for (const Packing packing : kPackings) {
    RowStream stream(corpus, {.seq_len = 10, .packing = packing, .shares = {0.75, 0.25}});
    const std::vector<Ids> seen = inputs_by_source(corpus, stream.next_step(8));
    EXPECT_EQ(seen[0].size(), 60);
    EXPECT_EQ(seen[1].size(), 20);
  }
}

TEST(Mixing, ASpentSourceIsShuffledAnew) {
  const Corpus corpus{counting_source(std::vector<int64_t>(30, 1)), counting_source({999}, 100)};
  RowStream stream(corpus, {.seq_len = 1, .shuffle = true, .shares = {0.5, 0.5}});
  const Ids first = inputs_by_source(corpus, stream.next_step(60))[0];
  const Ids second = inputs_by_source(corpus, stream.next_step(60))[0];
  EXPECT_EQ(sorted(first), sorted(second));
  EXPECT_NE(first, second);
}

TEST(Mixing, AStoredPositionGoesOnWithTheSameRows) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    const Corpus corpus = random_corpus(dice);
    const RowRules rules = weighted_rules(dice, corpus);
    RowStream unbroken(corpus, rules);
    unbroken.next_step(dice.between(0, 300));
    const Position stored = position_from_json(position_to_json(unbroken.position()));
    RowStream resumed(corpus, rules);
    resumed.seek(stored);
    RowStream forked(corpus, rules);
    forked.fork(stored);
    const std::vector<Row> rows = unbroken.next_step(150);
    ASSERT_EQ(resumed.next_step(150), rows);
    ASSERT_EQ(forked.next_step(150), rows);
  }
}

TEST(Mixing, AForkTakesItsNewSharesAtOnceAndRepeatsNothing) {
  const std::vector<int64_t> lengths(500, 4);
  const Corpus corpus{counting_source(lengths), counting_source(lengths, 10000)};
  for (const std::vector<double>& before : {std::vector<double>(), std::vector{0.9, 0.1}}) {
    RowStream parent(corpus, {.seq_len = 4, .shuffle = true, .shares = before});
    Ids used = inputs_of(corpus, parent.next_step(200));
    RowStream fork(corpus, {.seq_len = 4, .shuffle = true, .seed = 1, .shares = {0.25, 0.75}});
    fork.fork(parent.position());
    const std::vector<Ids> seen = inputs_by_source(corpus, fork.next_step(100));
    EXPECT_EQ(seen[0].size(), 100);
    for (const Ids& ids : seen) used.insert(used.end(), ids.begin(), ids.end());
    used = sorted(used);
    EXPECT_EQ(std::ranges::adjacent_find(used), used.end());
  }
}

TEST(Mixing, WeightsBecomeShares) {
  EXPECT_THAT(shares_of({{"a", 3}, {"b"}, {"c", 0}}), ElementsAre(0.75, 0.25, 0));
  EXPECT_THAT(shares_of({{"a"}, {"b"}}), ElementsAre());
  EXPECT_THAT(shares_of({{"a", 3}}), ElementsAre());
  EXPECT_THAT([] { shares_of({{"a", 0}, {"b", 0}}); }, refuses("every source has the weight 0"));
}

// Checkpoints depend on these values. If one changes, stored runs go on with other rows.
TEST(StoredOrder, WeightedRowsAndPairsNeverChange) {
  Dice dice(7);
  const Corpus plain{counting_source(dice.lengths(400, 40)),
                     counting_source(dice.lengths(50, 20), 50000)};
  const Corpus pairs{counting_source(dice.lengths(300, 24), 0, kPairs)};
  const auto digest = [](const Corpus& corpus, const RowRules& rules) {
    uint64_t sum = 0;
    for (const Row& row : RowStream(corpus, rules).next_step(1000)) {
      sum = mix64(sum);
      for (const int32_t id : inputs_of(corpus, {row})) sum = random_bits(sum, id);
    }
    return sum;
  };
  std::vector<uint64_t> digests{digest(pairs, {32, Packing::whole, Overlong::truncate, true, 42})};
  for (const Packing packing : kPackings) {
    digests.push_back(digest(plain, {32, packing, Overlong::split, true, 42, {}, {0.3, 0.7}}));
  }
  EXPECT_EQ(digests, (std::vector<uint64_t>{3343541797677930687U, 3514027155710702500U,
                                            2665859607624689500U, 9628125814813390201U}));
}

TEST(Packing, AutoKeepsRepliesWholeAndFillsRowsWithText) {
  const auto packing_of = [](const Corpus& corpus) {
    return RowStream(corpus, {.seq_len = 8, .packing = Packing::automatic}).rules().packing;
  };
  const Source text = counting_source({5, 5}, 0, {.text = true});
  EXPECT_EQ(packing_of({text}), Packing::split);
  EXPECT_EQ(packing_of({text, counting_source({5}, 20, {.replies = true})}), Packing::whole);
  EXPECT_EQ(packing_of({counting_source({3, 4}, 0, kPairs)}), Packing::whole);
}

TEST(Pairs, EachLiesInOneRowChosenFirstOnceAnEpoch) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    Corpus corpus;
    for (const int32_t first_id : {0, 100000}) {
      std::vector<int64_t> lengths = dice.lengths(2 * dice.between(1, 200), 20);
      lengths[0] = lengths[1] = 1;
      corpus.push_back(counting_source(lengths, first_id, kPairs));
    }
    RowRules rules = random_rules(dice);
    rules.seq_len = rules.overlong == Overlong::split ? 40 : dice.between(2, 40);
    if (rules.packing == Packing::split) rules.packing = Packing::automatic;

    std::vector<std::pair<int64_t, int64_t>> expected;
    for (const int64_t source : {0, 1}) {
      for (int64_t chosen = 0; chosen < corpus[source].documents(); chosen += 2) {
        const int64_t length = corpus[source].length(chosen) + corpus[source].length(chosen + 1);
        if (length <= rules.seq_len || rules.overlong != Overlong::drop)
          expected.emplace_back(source, chosen);
      }
    }
    RowStream stream(corpus, rules);
    std::vector<std::pair<int64_t, int64_t>> seen;
    for (int64_t left = stream.steps_left(3); left > 0; --left) {
      stream.seek(position_from_json(position_to_json(stream.position())));
      const StepRows step = draw_step(stream, 3, 0, SkippedRows());
      ASSERT_FALSE(step.rows.empty());
      const size_t before = seen.size();
      for (const Row& row : step.rows) {
        ASSERT_LE(inputs_in(row), rules.seq_len);
        ASSERT_EQ(row.size() % 2, 0);
        for (size_t i = 0; i < row.size(); i += 2) {
          const auto [source, chosen, offset, length] = row[i];
          const int64_t rejected = row[i + 1].length;
          ASSERT_EQ(row[i + 1], (Segment{source, chosen + 1, 0, rejected}));
          ASSERT_TRUE(offset == 0 && length > 0 && rejected > 0);
          ASSERT_LE(length, corpus[source].length(chosen));
          ASSERT_LE(rejected, corpus[source].length(chosen + 1));
          ASSERT_EQ(length + rejected,
                    std::min(rules.seq_len,
                             corpus[source].length(chosen) + corpus[source].length(chosen + 1)));
          seen.emplace_back(source, chosen);
        }
      }
      EXPECT_EQ(assemble(corpus, step, {.seq_len = rules.seq_len}).total_pairs,
                seen.size() - before);
    }
    std::ranges::sort(seen);
    EXPECT_EQ(seen, expected);
  }
}

TEST(Pairs, RulesThatWouldCutOneAreRefused) {
  const Corpus corpus{counting_source({2, 2, 4, 5}, 0, kPairs)};
  EXPECT_THAT([&] { RowStream(corpus, {.seq_len = 9, .packing = Packing::split}); },
              refuses("data.packing is split"));
  EXPECT_THAT([&] { RowStream(corpus, {.seq_len = 8, .packing = Packing::whole}); },
              refuses("1 pair (at counting.jsonl:3). The longest takes 9 tokens"));
}

TEST(LeavingOut, EveryOtherRowComesInItsOrderUnderItsNumber) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    const Corpus corpus = random_corpus(dice);
    const RowRules rules = weighted_rules(dice, corpus);
    const std::vector<Row> all = RowStream(corpus, rules).next_step(300);
    RowRanges ranges;
    std::vector<int64_t> expected(all.size());
    std::iota(expected.begin(), expected.end(), 0);
    for (int64_t count = dice.between(0, 8); count > 0; --count) {
      const int64_t first = dice.between(0, 80);
      const RowRange range = ranges.emplace_back(RowRange{first, first + dice.between(0, 12)});
      std::erase_if(expected, [&](int64_t row) { return row >= range.first && row <= range.last; });
    }
    const int64_t batch = dice.between(1, 6);
    RowStream stream(corpus, rules);
    for (int64_t done = 0; done < 25; ++done) {
      const StepRows step = draw_step(stream, batch, done, SkippedRows(ranges));
      ASSERT_THAT(step.numbers, ::testing::ElementsAreArray(&expected[done * batch], batch));
      for (int64_t row = 0; row < batch; ++row) ASSERT_EQ(step.rows[row], all[step.numbers[row]]);
    }
  }
}

TEST(LeavingOut, CountedEpochsKeepTheirSteps) {
  const Corpus corpus{counting_source({2, 2, 2, 2, 2})};
  RowStream stream(corpus, {.seq_len = 2, .epochs = 2});
  const SkippedRows left_out({{1, 3}, {7, 7}});
  std::vector<Ids> steps;
  steps.reserve(6);
  for (int done = 0; done < 6; ++done) {
    steps.push_back(inputs_of(corpus, draw_step(stream, 2, done, left_out).rows));
  }
  EXPECT_THAT(steps,
              ElementsAre(Ids{0, 1}, Ids{}, Ids{8, 9}, Ids{0, 1}, Ids{4, 5, 6, 7}, Ids{8, 9}));
  EXPECT_THAT([] { SkippedRows({{0, int64_t{1} << 40}}); }, refuses("the limit is 100,000,000"));
}

}  // namespace
}  // namespace lockstep::testing
