// eval --predictions.
#include "tests/support/feedback_data.hpp"
#include "tests/support/program.hpp"

namespace lockstep::test {
namespace {

class Predicting : public testing::Test {
 protected:
  Scratch scratch;
  const Path file = scratch / "predictions.jsonl";
  const Words eval{"eval", "--model", scratch / "run/model", "--seq-len=24", "--threads=1"};
  const Path reviews =
      scratch.write("reviews.csv", "text,label\none,good\ntwo three,bad\n" + std::string(60, '7') +
                                       ",so so\nfour,bad\n");

  void train(const Path& data, const std::string& task, int lora_rank = 0) const {
    succeed(1, {"train", "--model", fixture("tied"), "--data", data, "--task", task, "--steps=3",
                "--lora-rank=" + std::to_string(lora_rank), "--lr=1e-3", "--seq-len=24",
                "--threads=1", "--out", scratch / "run"});
  }
  Json predict(int ranks, const Path& data, const Words& layout = {}) const {
    remove(file);
    return succeed(ranks, eval + Words{"--data", data, "--predictions", file} + layout)
        .results()
        .at(0);
  }
  std::vector<Json> column(const char* name) const {
    std::vector<Json> values;
    for (const Json& line : read_lines(file)) values.push_back(field_of(line, name));
    return values;
  }
};

TEST_F(Predicting, ClassesGiveTheFiguresAndFollowNoLayout) {
  train(reviews, "classify");
  const Json figures = predict(1, reviews);
  EXPECT_EQ(figures, succeed(1, eval + Words{"--data", reviews}).results().at(0));
  EXPECT_THAT(column("label"), ElementsAre("good", "bad", "so so", "bad"));
  EXPECT_THAT(column("cut"), ElementsAre(false, false, true, false));
  EXPECT_EQ(column("origin")[1], reviews.string() + " line 3");
  double loss = 0;
  double hits = 0;
  for (const Json& line : read_lines(file)) {
    loss -= std::log(line["probabilities"][line["label"].get<std::string>()].get<double>());
    hits += line["prediction"] == line["label"] ? 1 : 0;
  }
  EXPECT_NEAR(loss / 4, figures["loss"].get<double>(), 1e-12);
  EXPECT_EQ(hits / 4, figures["accuracy"]);

  const std::string alone = read_bytes(file);
  EXPECT_EQ(predict(3, reviews, {"--zero=3"}), figures);
  EXPECT_EQ(read_bytes(file), alone);
}

TEST_F(Predicting, RecordsNeedNoLabel) {
  train(reviews, "classify", 2);
  predict(1, reviews);
  const std::vector<Json> wanted = column("probabilities");
  EXPECT_EQ(predict(2, scratch.write("new.csv", "id,Text\r\n1,one\r\n2,two three\r\n")),
            (Json{{"targets", 0}, {"examples", 2}}));
  EXPECT_THAT(column("probabilities"), ElementsAre(wanted[0], wanted[1]));

  const Path some = scratch.write("some.jsonl", R"({"text": "one", "label": null}
{"text": "two three", "label": "bad"}
{"text": "four", "label": -1}
{"text": "one"}
)");
  const Json figures = predict(1, some);
  EXPECT_THAT(column("probabilities"), ElementsAre(wanted[0], wanted[1], wanted[3], wanted[0]));
  EXPECT_THAT(column("label"), ElementsAre(Json(), "bad", Json(), Json()));
  EXPECT_EQ(figures["targets"], 1);
  const Words misspelt{"--task=classify", "--label-field=lable", "--predictions",
                       scratch / "other"};
  EXPECT_THAT(error_of(run(program() + eval + Words{"--data", some} + misspelt), 2),
              HasSubstr("--label-field: expected a field"));
  EXPECT_NEAR(figures["loss"].get<double>(), -std::log(wanted[1]["bad"].get<double>()), 1e-12);
}

TEST_F(Predicting, RewardsKeepThePlacesOfSkippedPairs) {
  const std::string equal = R"({"prompt_ids": [4], "chosen_ids": [5], "rejected_ids": [5]})"
                            "\n";
  const Path pairs =
      scratch.write("all.jsonl", equal + read_bytes(feedback_data(scratch, "pairs", 4)) + equal);
  train(pairs, "reward");
  const Json figures = predict(1, pairs);
  EXPECT_THAT(column("record"), ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_THAT(column("skipped"), ElementsAre(true, Json(), Json(), Json(), Json(), true));
  double margin = 0;
  for (const Json& line : read_lines(file))
    margin += line.value("chosen_score", 0.0) - line.value("rejected_score", 0.0);
  EXPECT_NEAR(margin / 4, figures["margin"].get<double>(), 1e-6);
  const std::string alone = read_bytes(file);
  predict(2, pairs);
  EXPECT_EQ(read_bytes(file), alone);
}

TEST_F(Predicting, NeedsATrainedHeadAndItsOwnOption) {
  const auto error = [&](const Words& options) {
    return error_of(
        run(program() + Words{"eval", "--model", fixture("tied"), "--data", reviews} + options), 2);
  };
  EXPECT_THAT(error({"--task=classify", "--answers", file}), HasSubstr("--predictions"));
  EXPECT_THAT(error({"--predictions", file}), HasSubstr("--answers"));
  EXPECT_THAT(error({"--task=classify", "--predictions", file, "--labels=good,bad,so so"}),
              HasSubstr("no trained score.weight"));
  EXPECT_THAT(error({"--task=classify", "--predictions", reviews}), HasSubstr("a new file"));
}

}  // namespace
}  // namespace lockstep::test
