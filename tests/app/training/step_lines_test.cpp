#include "app/training/step_lines.hpp"

#include "tests/support/files.hpp"

namespace lockstep::test {
namespace {

TEST(StepLines, ComeEveryFewSecondsWithTheMeansSinceTheLast) {
  StepLines lines(20, 10, 100);
  Words shown;
  for (Index step = 11; step <= 20; ++step) {
    const OrderedJson logged{
        {"step", step}, {"loss", step == 16 ? OrderedJson() : OrderedJson(step)},
        {"lr", 0.002},  {"grad_norm", 0.5},
        {"seconds", 2}, {"tokens", 100},
        {"epoch", 1.5}, {"digest", "00ff"}};
    if (const auto line = lines.take(logged, step == 18 || step == 20)) shown.push_back(*line);
  }
  const std::string rest = "  grad 0.500  lr 2.0e-03  50 tok/s";
  EXPECT_THAT(shown, ElementsAre("step 11/20  epoch 1.50  loss 11.0000" + rest + "  0:18 left",
                                 "step 14/20  epoch 1.50  loss 13.0000" + rest + "  0:12 left",
                                 "step 17/20  epoch 1.50  loss 16.0000" + rest + "  0:06 left",
                                 "step 18/20  epoch 1.50  loss 18.0000" + rest + "  0:04 left",
                                 "step 20/20  epoch 1.50  loss 19.5000" + rest +
                                     "  0:00 left\ndigest 00ff"));
}

TEST(StepLines, LeaveOutLesserFiguresToFit) {
  const OrderedJson logged{{"step", 1},    {"loss", 2},     {"grad_norm", 0.5}, {"lr", 0.002},
                           {"seconds", 2}, {"tokens", 100}, {"epoch", 1.5}};
  EXPECT_EQ(StepLines(2, 0, 60).take(logged, false),
            "step 1/2  loss 2.0000  lr 2.0e-03  50 tok/s  0:02 left");
}

}  // namespace
}  // namespace lockstep::test
