#include "io/run/run_log.hpp"

#include "io/checkpoint/tensor_gaps.hpp"
#include "io/run/recorded_run.hpp"
#include "io/run/run_folder.hpp"
#include "io/run/trainer_state.hpp"
#include "io/weights/safetensors.hpp"
#include "tests/support/files.hpp"
#include "tests/support/weight_file.hpp"

namespace lockstep::test {
namespace {

using testing::IsNan;

TEST(RunLogs, GiveEachWholeLinesNumbersAndDigest) {
  const Scratch scratch;
  const StepLog log = StepLog::read(scratch.write("log", R"({"step":1,"loss":0.1,"digest":"aa"}
{"step":2,"loss":null,"time":{"disk":2,"step":-3},"list":[7,{"loss":8}],"skipped":true,"digest":"bb"}
{"step":3,"lo
[{"step":3}]

{"step":4,"loss":4}
{"step":5,"loss":5)"));
  EXPECT_THAT(log.steps(), ElementsAre(1, 2, 4));
  EXPECT_THAT(log.columns().at("loss"), ElementsAre(0.1, IsNan(), 4));
  EXPECT_THAT(log.columns().at("time/disk"), ElementsAre(IsNan(), 2, IsNan()));
  EXPECT_EQ(log.number(2, "time/step"), -3);
  EXPECT_EQ(log.number(2, "skipped"), 1);
  EXPECT_EQ(log.columns().size(), 4U);
  EXPECT_EQ(log.digest(2), "bb");
  EXPECT_EQ(log.digest(3), std::nullopt);
  EXPECT_EQ(log.digest(4), std::nullopt);
  EXPECT_EQ(log.broken_lines(), 2);
  EXPECT_EQ(StepLog::read(scratch / "missing").last_step(), 0);
}

TEST(RunLogs, KeepTheLaterOfTwoLinesForAStepAndLinesThatSpanTwoReads) {
  const Scratch scratch;
  const std::string long_line =
      R"({"step":2,"loss":9,"note":")" + std::string(3 << 20, 'x') + "\"}\n";
  const StepLog log = StepLog::read(
      scratch.write("log", "{\"step\":1,\"loss\":1}\n{\"step\":2}\n{\"step\":3}\n" + long_line));
  EXPECT_THAT(log.columns().at("loss"), ElementsAre(1, 9));
}

TEST(RunLogs, KeepEveryJobAndFaultAtAResumeButNoLaterWarning) {
  const Scratch scratch;
  scratch.write("jobs.jsonl", "{\"after_step\":0}\n{\"after_step\":4}\n{\"after_");
  const std::string early = "{\"step\":2,\"kind\":\"loss_spike\"}\n";
  const std::string late = "{\"step\":3,\"kind\":\"loss_spike\"}\n";
  const std::string faults =
      "{\"step\":4,\"kind\":\"hardware\"}\n{\"step\":5,\"kind\":\"diverged\"}\n";
  scratch.write("events.jsonl", early + late + faults + "{\"step\":1");
  RunFolder folder(scratch / "");
  folder.begin(Json::object(), "", 2);
  folder.log_job(R"({"after_step":2})");
  folder.log_event(R"({"step":3})");
  EXPECT_EQ(read_bytes(scratch / "jobs.jsonl"),
            "{\"after_step\":0}\n{\"after_step\":4}\n{\"after_step\":2}\n");
  EXPECT_EQ(read_bytes(scratch / "events.jsonl"), early + faults + "{\"step\":3}\n");
}

TEST(RunLogs, CreditAStepToTheLastJobThatTookIt) {
  RecordedRun recorded;
  for (const Index after : {0, 10, 20, 10, 30}) {
    recorded.jobs.emplace_back().after_step = after;
  }
  const RecordedJob* jobs = recorded.jobs.data();
  EXPECT_THAT(recorded.jobs_of(10, 10), ElementsAre(jobs));
  EXPECT_THAT(recorded.jobs_of(11, 30), ElementsAre(jobs + 3));
  EXPECT_THAT(recorded.jobs_of(1, 31), ElementsAre(jobs, jobs + 3, jobs + 4));
}

TEST(RunLogs, OfTransformersMayHoldPythonsWordsAndSeveralEvaluations) {
  const Scratch scratch;
  const TrainerState state = TrainerState::read(scratch.write("state.json", R"({
    "best_model_checkpoint": "a \" NaN \\", "max_steps": 20, "log_history": [
    {"step": 5, "loss": 2.5, "grad_norm": Infinity, "learning_rate": 1e-05},
    {"step": 5, "eval_a_loss": 3, "eval_a_runtime": 9}, {"step": 5, "eval_b_loss": -Infinity},
    {"step": 10, "loss": NaN, "grad_norm": 4}, {"step": 10, "train_loss": 7}]})"));
  EXPECT_THAT(state.metrics.columns().at("loss"), ElementsAre(2.5, IsNan()));
  EXPECT_THAT(state.metrics.columns().at("grad_norm"), ElementsAre(IsNan(), 4));
  EXPECT_EQ(state.metrics.number(5, "lr"), 1e-5);
  EXPECT_THAT(state.evaluations.columns(),
              ElementsAre(testing::Key("a_loss"), testing::Key("b_loss")));
  EXPECT_EQ(state.evaluations.number(5, "a_loss"), 3);
  EXPECT_THAT(refusal([&] { TrainerState::read(scratch.write("config.json", "{}")); }),
              AllOf(HasSubstr("config.json"), HasSubstr("log_history")));
}

TEST(GapsOfTensors, AreFoundPastTheFirstBufferAndNotInAnExportsRounding) {
  const Scratch scratch;
  std::vector<float> values(1'100'000, 0.3F);
  const auto model = [&](const std::string& name, DType dtype, const std::string& tensor = "w") {
    scratch.write(name + "/config.json", "{}");
    write_weight_file(scratch / name / "model.safetensors", {{tensor, {1100, 1000}, true, {}, ""}},
                      dtype, values);
    return scratch / name;
  };
  const Path plain = model("plain", DType::fp32);
  EXPECT_TRUE(compare_tensors({plain, model("narrow", DType::bf16)}).differing.empty());
  EXPECT_EQ(compare_tensors({plain, model("renamed", DType::bf16, "v")}).differing.size(), 2U);

  values[5] = std::nextafter(0.3F, 1.0F);
  values[1'099'998] = -0.3F;
  values[1'099'999] = 0.4F;
  const TensorGap gap = compare_tensors({plain, model("changed", DType::fp32)}).differing.at(0);
  EXPECT_EQ(gap.differing, 3);
  EXPECT_EQ(gap.element, 1'099'998);
  EXPECT_EQ(gap.largest, 2 * double{0.3F});
}

}  // namespace
}  // namespace lockstep::test
