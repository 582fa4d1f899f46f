#pragma once

#include "tests/support/program.hpp"

namespace lockstep::test {

/// The bytes of the one file of weights in a run's `model`, which may be an adapter.
inline std::string exported_weights(const Path& run) {
  const Path adapter = run / "model/adapter_model.safetensors";
  return read_bytes(exists(adapter) ? adapter : run / "model/model.safetensors");
}

/// A small run that crosses an epoch, warms up and evaluates, and its unbroken twin.
class ResumableRun : public testing::Test {
 protected:
  /// `changes` win over the usual recipe.
  Words train(const Words& changes = {}) const {
    return Words{"train", "--config", config, "--out", out} + changes;
  }

  /// Expects the logs and the model of a run on one rank that never stopped.
  void expect_unbroken_result(const Words& changes = {}) const {
    const Path unbroken = scratch / "unbroken";
    if (!exists(unbroken)) {
      succeed(1,
              Words{"train", "--config", config, "--out", unbroken, "--save-every=1000"} + changes);
    }
    EXPECT_EQ(logged_steps(out), logged_steps(unbroken));
    EXPECT_EQ(read_bytes(out / "eval.jsonl"), read_bytes(unbroken / "eval.jsonl"));
    EXPECT_TRUE(exported_weights(out) == exported_weights(unbroken));
  }

  Path checkpoint(int step) const {
    const std::string digits = std::to_string(step);
    return out / "checkpoints" / ("step-" + std::string(8 - digits.size(), '0') + digits);
  }
  Words checkpoints() const { return names_in(out / "checkpoints"); }

  /// Every file of the run, with its contents.
  std::map<Path, std::string> contents() const {
    std::map<Path, std::string> files;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(out)) {
      files[entry] = entry.is_directory() ? "" : read_bytes(entry);
    }
    return files;
  }

  Scratch scratch;
  Path out = scratch / "run";
  Path config = scratch.write("recipe.yaml", Json{{"model", fixture("tied")},
                                                  {"data", fixture("rows.jsonl")},
                                                  {"eval-data", fixture("rows.jsonl")},
                                                  {"eval-every", 3},
                                                  {"global-batch", 5},
                                                  {"steps", 6},
                                                  {"lr", 0.01},
                                                  {"warmup-steps", 10},
                                                  {"export-dtype", "fp32"},
                                                  {"threads", 1}}
                                                 .dump());
};

}  // namespace lockstep::test
