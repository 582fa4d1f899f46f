// Token files and frozen weights that change between the jobs of a run, or during one.
#include <csignal>

#include "tests/support/background.hpp"
#include "tests/support/planted.hpp"
#include "tests/support/resumable.hpp"

namespace lockstep::test {
namespace {

class ChangedInputs : public ResumableRun {
 protected:
  static constexpr Index tokens = 1 << 20;
  /// In no sampled block of a file, nor of a prepared file's array.
  static constexpr Index unsampled_byte = 28'000;

  template <class Number>
  static std::string stored(Number number) {
    return {reinterpret_cast<const char*>(&number), sizeof number};
  }
  static std::string bare_ids() {
    std::string bytes;
    for (Index at = 0; at < tokens; ++at) bytes += stored<std::uint16_t>(1 + at % 61);
    return bytes;
  }
  Path write_megatron_file() const {
    const std::string counts = stored(Index{1}) + stored(Index{2});
    const std::string sequence = stored<std::int32_t>(tokens) + stored(Index{0});
    scratch.write("megatron.idx", std::string("MMIDIDX\0\0", 9) + stored(Index{1}) + '\x08' +
                                      counts + sequence + stored(Index{0}) + stored(Index{1}));
    return scratch.write("megatron.bin", bare_ids());
  }
  Path write_prepared_file() const {
    succeed(1, {"prepare", "--model", fixture("tied"), "--seq-len=16", "--out",
                scratch / "prepared.h5", "--data", scratch.write("rows.jsonl", [] {
                  std::string rows;
                  const std::string row = Json{{"input_ids", std::vector(2000, 7)}}.dump() + "\n";
                  for (int copy = 0; copy < 300; ++copy) rows += row;
                  return rows;
                }())});
    return scratch / "prepared.h5";
  }

  Words on(const Path& file, const Words& more = {}) const {
    return train({"--data", file, "--seq-len=16"}) + more;
  }
  /// Keeps the file's time, as `rsync` would.
  static void change_one_id(const Path& file) {
    const auto written = last_write_time(file);
    char byte = 0;
    const File opened = File::update(file);
    opened.read_at(unsampled_byte, std::as_writable_bytes(std::span(&byte, 1)));
    byte ^= 1;
    opened.write_at(unsampled_byte, std::as_bytes(std::span(&byte, 1)));
    last_write_time(file, written);
  }
};

TEST_F(ChangedInputs, OneIdOfATokenFileIsNoticedOnAResumeButACopyIsTheSame) {
  for (const Path& file :
       {scratch.write("bare.bin", bare_ids()), write_megatron_file(), write_prepared_file()}) {
    SCOPED_TRACE(file);
    remove_all(out);
    succeed(1, on(file, {"--stop-after=2"}));
    change_one_id(file);
    EXPECT_THAT(error_of(run(program() + on(file)), 2), HasSubstr("data-token-files was"));
    change_one_id(file);
    rename(file, scratch / "original");
    copy(scratch / "original", file);
    EXPECT_EQ(succeed(1, on(file)).results().at(0)["step"], 3);
  }
}

TEST_F(ChangedInputs, SoIsOneOfAFileThatIsHashedBesideTheTraining) {
  const Path file = scratch.write("large.bin", bare_ids());
  resize_file(file, 300 << 20);
  const Words recipe{"--steps=1000000", "--shuffle=false", "--save-every=20", "--keep=1"};
  Background job(1, on(file, recipe));
  ASSERT_TRUE(job.await([&] {
    return exists(out / "token-files.json") &&
           read_json_object(out / "token-files.json")["data"][0]["bytes_hashed"] == file_size(file);
  }));
  job.signal(0, SIGUSR1);
  EXPECT_EQ(job.finish().exit_code, 75);
  change_one_id(file);
  EXPECT_THAT(error_of(run(program() + on(file, recipe)), 2), HasSubstr("large.bin has changed"));
  change_one_id(file);
  succeed(1, on(file, recipe) + Words{"--stop-after=1"});
}

TEST_F(ChangedInputs, ATokenFileThatChangesDuringARunEndsItAfterASave) {
  const Path file = scratch / "bare.bin";
  const Path gate = scratch / "gate";
  for (const bool is_cut : {true, false}) {
    remove_all(out);
    remove(gate);
    scratch.write("bare.bin", bare_ids());
    Background job(2, on(file), planted("wait 0 2") + Words{"PLANTED_GATE=" + gate.string()});
    ASSERT_TRUE(job.await_steps(1));
    is_cut ? resize_file(file, 100) : flip_byte(file, unsampled_byte);
    File::update(gate);
    EXPECT_THAT(error_of(job.finish(), 2),
                AllOf(HasSubstr(file.string() + (is_cut ? " was cut short" : " was changed")),
                      HasSubstr("Step 2 is saved")));
    scratch.write("bare.bin", bare_ids());
    EXPECT_EQ(succeed(1, on(file)).results().at(0)["step"], 3);
    expect_unbroken_result({"--data", file, "--seq-len=16"});
  }
}

TEST_F(ChangedInputs, OneFrozenWeightIsNoticedOnAResume) {
  const Path model = scratch.copy_model("tied");
  const Words recipe{"--model", model, "--lora-rank=2"};
  succeed(2, train(recipe) + Words{"--stop-after=2", "--zero=3"});
  const Path weights = model / "model.safetensors";
  flip_byte(weights, static_cast<Index>(file_size(weights)) - 4000);
  EXPECT_THAT(error_of(run(program() + train(recipe)), 2), HasSubstr("frozen-weights was"));
  flip_byte(weights, static_cast<Index>(file_size(weights)) - 4000);
  succeed(3, train(recipe) + Words{"--zero=0"});
}

}  // namespace
}  // namespace lockstep::test
