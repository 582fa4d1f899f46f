// The names of classes, from the data to the export.
#include "tests/support/program.hpp"

namespace lockstep::test {
namespace {

Words classifying(const char* command, const Path& data) {
  return {command, "--task=classify", "--model", fixture("tied"), "--data", data};
}

TEST(ClassNames, ReachTheExportOnEveryLayoutAndThroughATokenFile) {
  if (!exists(Path(LOCKSTEP_PROGRAM).replace_filename("lockstep-parquet"))) {
    GTEST_SKIP() << "this build has no Apache Arrow";
  }
  const Scratch scratch;
  const Path saved = fixture("datasets/splits");
  succeed(2, classifying("prepare", saved) + Words{"--out", scratch / "a.h5"});
  succeed(2, classifying("train", saved) + Words{"--steps=2", "--eval-data",
                                                 fixture("datasets/reversed.parquet"), "--out",
                                                 scratch / "a"});
  // The rows of that file, with its numbers as names.
  const Path named = scratch.write("named.csv", "text,label\nother 0,No_Idea\nother 1,POS\n");
  succeed(1, classifying("train", scratch / "a.h5") +
                 Words{"--steps=2", "--eval-data", named, "--out", scratch / "b"});
  EXPECT_EQ(logged_steps(scratch / "a"), logged_steps(scratch / "b"));
  EXPECT_EQ(read_lines(scratch / "a/eval.jsonl").back()["loss"],
            read_lines(scratch / "b/eval.jsonl").back()["loss"]);
  for (const char* run : {"a", "b"}) {
    EXPECT_EQ(read_json_object(scratch / run / "model/config.json")["id2label"],
              (Json{{"0", "pos"}, {"1", "neg"}, {"2", "no idea"}}));
  }
}

TEST(ClassNames, OnlyTheFirstReleasesRulesMakeClassesOfStrayLabels) {
  const Scratch scratch;
  for (const std::string rows : {"a,0\nb,1\nc,-1\n", "a,spam\nb,spam\nc,spma\n"}) {
    const Words show =
        classifying("prepare", scratch.write("a.csv", "text,label\n" + rows)) + Words{"--show=3"};
    EXPECT_THAT(error_of(run(program() + show), 2), HasSubstr("a.csv line 4: the label"));
    const std::vector<Json> kept = succeed(1, show + Words{"--data-rules=1"}).results();
    EXPECT_NE(kept.at(2)["labels"], kept.at(1)["labels"]);
  }
}

}  // namespace
}  // namespace lockstep::test
