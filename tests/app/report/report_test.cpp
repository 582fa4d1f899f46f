// What `report` writes into its page. The live tier opens the page in a browser.
#include "tests/support/program.hpp"

namespace lockstep::test {
namespace {

class Report : public testing::Test {
 protected:
  Path logged(const std::string& name, const std::string& lines) const {
    return scratch.write(name + "/metrics.jsonl", lines).parent_path();
  }

  Json data_for(const Words& runs) {
    succeed(1, Words{"report"} + runs + Words{"--out", scratch / "page.html"});
    page = read_bytes(scratch / "page.html");
    const std::string opening = R"(type="application/json">)";
    const std::size_t start = page.find(opening) + opening.size();
    return Json::parse(page.substr(start, page.find('<', start) - start));
  }

  Scratch scratch;
  std::string page;
};

TEST_F(Report, ThinsALongLogThatIsCutInMidLineAndKeepsItsSpikes) {
  std::string lines;
  for (int step = 1; step <= 20'000; ++step) {
    const std::string loss = step == 7777   ? "9"
                             : step == 7778 ? "0.5"
                             : step == 7779 ? "null"
                                            : "2";
    lines += R"({"step":)" + std::to_string(step) + R"(,"loss":)" + loss + "}\n";
  }
  const Json data = data_for({logged("long", lines + R"({"step":20001,"loss":3)")});
  EXPECT_EQ(data["verdicts"][0]["headline"], "long is at step 20000");
  const std::vector<int> steps = data["runs"][0]["curves"]["loss"]["steps"];
  const std::vector<double> values = data["runs"][0]["curves"]["loss"]["values"];
  EXPECT_LT(steps.size(), 4003U);
  EXPECT_EQ(steps.front(), 1);
  EXPECT_EQ(steps.back(), 20'000);
  const std::size_t spike = std::ranges::find(steps, 7777) - steps.begin();
  EXPECT_EQ(values.at(spike), 9);
  EXPECT_EQ(values.at(spike + 1), 0.5);
}

TEST_F(Report, ComparesRunsByDigestAndTransformersByMeanLoss) {
  const std::string first = R"({"step":1,"loss":4,"digest":"a","tokens_per_second":5})"
                            "\n";
  const Path a = logged(
      "x/run", first + R"({"step":2,"loss":2,"digest":"b","time":{"disk":3},"memory":{"host":7}})");
  const Path state =
      scratch.write("trainer_state.json", R"({"log_history":[{"step":2,"loss":3.25}]})");
  const Json data = data_for({state, a, logged("y/run", first),
                              logged("other", first + R"({"step":2,"loss":2,"digest":"c"})")});
  EXPECT_EQ(data["verdicts"][0]["headline"],
            "the loss in trainer_state.json is within 0.25 of that in x/run");
  EXPECT_EQ(data["verdicts"][1]["headline"], "x/run and y/run are identical through step 1");
  EXPECT_EQ(data["verdicts"][2]["headline"], "x/run and other part at step 2");
  EXPECT_EQ(data["runs"][1]["curves"]["tokens_per_second"]["values"], Json{5});
  EXPECT_EQ(data["runs"][1]["time"], R"({"disk":3})"_json);
  EXPECT_EQ(data["runs"][1]["memory"]["host"]["peak"], 7);
}

TEST_F(Report, ShowsTheMemoryOfTheLastJobAndNoFaultThatAResumeHasLeftBehind) {
  scratch.write("run/jobs.jsonl", "{\"after_step\":0}\n{\"after_step\":8}\n{\"after_step\":1}\n");
  scratch.write("run/events.jsonl", R"({"step":9,"kind":"hardware"})");
  const Json data = data_for({logged("run", R"({"step":1,"memory":{"host":9}}
    {"step":2,"memory":{"host":7}}
    {"step":3,"memory":{"host":5}})")});
  EXPECT_EQ(data["verdicts"][0]["headline"], "run is at step 3");
  EXPECT_EQ(data["runs"][0]["events"].size(), 1U);
  EXPECT_EQ(data["runs"][0]["jobs"].size(), 2U);
  EXPECT_EQ(data["runs"][0]["memory"]["host"]["peak"], 7);
}

TEST_F(Report, KeepsNamesAndMessagesAsText) {
  const std::string name = "<!--<script>\xff\x1b[2J REPORT_DATA";
  const std::string message = "row 3: </script><b>\x1b[31m";
  scratch.write(name + "/events.jsonl",
                Json{{"step", 2}, {"kind", "diverged"}, {"message", message}}.dump());
  const Json verdict = data_for({logged(name, R"({"step":1})")})["verdicts"][0];
  EXPECT_EQ(verdict["headline"], R"(<!--<script>\xff\x1b[2J REPORT_DATA diverged at step 2)");
  EXPECT_EQ(verdict["details"][0], R"(row 3: </script><b>\x1b[31m)");
  EXPECT_EQ(page.find_first_of("\x1b\xff"), std::string::npos);
  EXPECT_EQ(page.find("<!--"), std::string::npos);
}

TEST_F(Report, RefusesAFolderThatIsNoRunAndReplacesNoOtherFile) {
  const auto refused = [](const Words& words) {
    return error_of(run(program() + Words{"report"} + words), 2);
  };
  const Path folder = logged("run", "{\"step\":1}\n");
  EXPECT_THAT(refused({folder, fixture("tied"), "--out", scratch / "page.html"}),
              HasSubstr("tied: expected a run"));
  EXPECT_THAT(refused({folder}), HasSubstr("--out is required"));
  EXPECT_THAT(refused({"--out", scratch / "page.html"}), HasSubstr("at least one RUN"));
  EXPECT_THAT(refused({folder, "--out", folder}), HasSubstr("expected a file"));
  EXPECT_THAT(refused({folder, "--out", folder / "metrics.jsonl"}),
              HasSubstr("is not an HTML page"));
  EXPECT_EQ(read_bytes(folder / "metrics.jsonl"), "{\"step\":1}\n");
  EXPECT_THAT(names_in(scratch / ""), ElementsAre("run"));
}

}  // namespace
}  // namespace lockstep::test
