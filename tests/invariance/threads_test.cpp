// Kokkos fixes its threads once per process, so these run the program itself.
#include "tests/support/program.hpp"

namespace lockstep::test {
namespace {

class Threads : public testing::TestWithParam<std::tuple<bool, std::string>> {};

TEST_P(Threads, NeverChangeABit) {
  const Scratch scratch;
  // Wide and long enough for several tiles in every product and in attention.
  const Json wide{{"hidden_size", 410},
                  {"intermediate_size", 790},
                  {"head_dim", 34},
                  {"num_hidden_layers", 1},
                  {"initializer_range", 0.02},
                  {"tie_word_embeddings", std::get<0>(GetParam())}};
  const Words recipe{"train",
                     "--model",
                     scratch.copy_model("tied", wide),
                     "--init=random",
                     "--data",
                     fixture("long-rows.jsonl"),
                     "--seq-len=530",
                     "--global-batch=3",
                     "--micro-batch=2",
                     "--steps=2",
                     "--lr=1e-3",
                     "--precision",
                     std::get<1>(GetParam())};
  int runs = 0;
  const auto run_on = [&](int ranks, const Words& layout, const Words& environment = {}) {
    const Path out = scratch / std::to_string(++runs);
    const Outcome outcome =
        run(Words{"env"} + environment + program(ranks) + recipe + layout + Words{"--out", out});
    EXPECT_THAT(outcome.messages, HasSubstr("--threads " + layout.at(1) + " "));
    return std::pair(outcome.results(),
                     std::hash<std::string>()(read_bytes(out / "model/model.safetensors")));
  };
  const auto baseline = run_on(1, {"--threads", "1"});
  ASSERT_EQ(baseline.first.size(), 2U);
  for (const char* threads : {"2", "3", "8"})
    EXPECT_EQ(run_on(1, {"--threads", threads}), baseline);
  // Settings under which OpenMP would supply fewer threads than were asked for.
  EXPECT_EQ(run_on(1, {"--threads", "5"},
                   {"OMP_DYNAMIC=true", "OMP_MAX_ACTIVE_LEVELS=0", "OMP_NUM_THREADS=1",
                    "KOKKOS_NUM_THREADS=1"}),
            baseline);
  EXPECT_EQ(run_on(2, {"--threads", "2", "--zero=2", "--wave=2"}), baseline);
  EXPECT_EQ(run_on(3, {"--threads", "3", "--zero=3", "--recompute=full", "--stress-seed=1"}),
            baseline);
}

INSTANTIATE_TEST_SUITE_P(Llama, Threads,
                         testing::Combine(testing::Bool(), testing::Values("fp32", "bf16")));

}  // namespace
}  // namespace lockstep::test
