#pragma once

#include "tests/support/files.hpp"

namespace lockstep::test {

inline Path recipes_folder() { return fixture("../../jobs/recipes").lexically_normal(); }

/// The recipes of `jobs/recipes`, each with a tiny model and data that override its own.
class SmallWorkloads : public testing::Test {
 protected:
  /// Each has 16 micro-batches for each of `ranks`.
  Words llama2_samsum(int ranks) const {
    const auto record = [](int n) {
      return Json{{"dialogue", "Ann: " + words(n) + "\nBo: yes"}, {"summary", words(n + 1)}};
    };
    return small("llama2-samsum", "tied") +
           Words{"--data",          records("train.jsonl", 64 * ranks + 1, record),
                 "--eval-data",     records("validation.jsonl", 3, record),
                 "--template=none", "--epochs=1",
                 "--global-batch",  std::to_string(64 * ranks)};
  }

  Words olmo_dolma(int ranks) const {
    std::vector<std::uint16_t> tokens(Index{8} * 32 * 3 * ranks + 5);
    for (std::size_t i = 0; i < tokens.size(); ++i) tokens[i] = 4 + i * i % 389;
    const Path file = scratch.write(
        "part-0-00000.npy", {reinterpret_cast<const char*>(tokens.data()), 2 * tokens.size()});
    return small("olmo-dolma", "families/olmo") + Words{"--data",
                                                        file,
                                                        "--seq-len=8",
                                                        "--warmup-steps=1",
                                                        "--clip-warmup-steps=2",
                                                        "--clip-norm=0.05",
                                                        "--global-batch",
                                                        std::to_string(32 * ranks)};
  }

  Words bert_mrpc() const {
    std::string table = "label\tsentence1\tsentence2\n";
    for (int n = 0; n < 34; ++n) {
      table += std::to_string(n % 2) + "\t" + words(n) + "\t" + words(n + n % 2) + "\n";
    }
    const Path file = scratch.write("pairs.tsv", table);
    return small("bert-mrpc", "families/bert") + Words{"--data", file, "--eval-data", file};
  }

  Words phi3_lora() const {
    return small("phi3-lora", "families/phi3small") +
           Words{"--data", instructions(40), "--eval-every=2", "--save-every=2", "--lora-rank=16"};
  }

  Words minillm_alpaca() const {
    return small("minillm-alpaca", "tied") + Words{"--data", instructions(20),
                                                   "--eval-fraction=0.1", "--epochs=2",
                                                   "--max-new-tokens=4"};
  }

  Words minillm_distill() const {
    return small("minillm-distill", "tied") +
           Words{"--teacher",
                 fixture("untied"),
                 "--data",
                 instructions(20),
                 scratch.write("plain.txt", "the first line\nand a second\n"),
                 "--eval-fraction=0.1",
                 "--steps=3",
                 "--global-batch=11",
                 "--max-new-tokens=4",
                 "--warmup-steps=0"};
  }

  Scratch scratch;

 private:
  static std::string words(int n) {
    std::string text = "the";
    for (int more = 0; more <= n % 5; ++more) text += " " + std::to_string(n * 7 + more);
    return text;
  }

  Path records(const std::string& name, int count, const std::function<Json(int)>& record) const {
    std::string lines;
    for (int n = 0; n < count; ++n) lines += record(n).dump() + "\n";
    return scratch.write(name, lines);
  }

  Path instructions(int count) const {
    return records("instructions.jsonl", count, [](int n) {
      return Json{
          {"instruction", "数一数 " + words(n)}, {"input", ""}, {"output", "好 " + words(n + 1)}};
    });
  }

  /// The model is random, and has the tokenizer of the fixtures.
  Words small(const std::string& recipe, const std::string& shape) const {
    const Path model = scratch / "model";
    copy(fixture("tied"), model);
    std::filesystem::remove(model / "model.safetensors");
    Json config = read_json_object(fixture(shape) / "config.json");
    config.update(
        {{"vocab_size", 397}, {"initializer_range", 0.02}, {"max_position_embeddings", 512}});
    replace_file(model / "config.json", config.dump());
    return {"--config", recipes_folder() / (recipe + ".yaml"), "--model", model, "--init=random"};
  }
};

}  // namespace lockstep::test
