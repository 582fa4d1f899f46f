// The written model is the trained model, and every command takes it as it was trained.
#include <regex>

#include "io/weights/safetensors.hpp"
#include "tests/support/resumable.hpp"

namespace lockstep::test {
namespace {

class Exports : public ResumableRun {
 protected:
  /// A template that ends answers with `<|turn|>`, which the model does not stop at.
  Path write_template() const {
    return scratch.write(
        "turns.jinja",
        "{% for m in messages %}{{ m.content + ('<|turn|>' if m.role == 'assistant' else '\\n') }}"
        "{% endfor %}");
  }
  /// The fixture's model and tokenizer, without a template.
  Path write_base() const {
    Path base = scratch.copy_model("tied", {{"eos_token_id", 1}});
    replace_file(base / "generation_config.json", R"({"eos_token_id": 1})");
    remove_tree(base / "chat_template.jinja");
    return base;
  }
  Words chat_run(const Path& data) const {
    return {"train", "--model", write_base(), "--data", data, "--out", out, "--threads=1"};
  }
  static Json loss_of(const Path& model, const Words& options) {
    return succeed(1, Words{"eval", "--model", model} + options).results().at(0)["loss"];
  }
  Json last_evaluation() const { return read_lines(out / "eval.jsonl").back(); }
  static std::string type_of(const Path& model) {
    return read_json_object(model / "config.json")["dtype"];
  }

  const int turn_token = 2;
  Words rows{"--data", fixture("rows.jsonl")};
  Path chats = scratch.write("chats.jsonl", R"({"prompt": "one", "response": "y"}
{"prompt": "three", "response": "n"}
)");
};

double surviving_percent(const Outcome& outcome) {
  std::smatch found;
  if (!std::regex_search(outcome.messages, found, std::regex("([0-9.]+)% of the update survives")))
    return -1;
  return std::stod(found[1]);
}

TEST_F(Exports, KeepSmallUpdatesOfNarrowWeights) {
  const Words still{"train", "--model", fixture("tied"), "--lr=0", "--export-dtype=bf16"};
  succeed(1, still + rows + Words{"--out", scratch / "base"});
  const Words recipe =
      Words{"train", "--model", scratch / "base/model", "--lr=2e-6", "--eval-data", rows[1]} + rows;
  EXPECT_EQ(surviving_percent(succeed(1, recipe + Words{"--out", out})), -1);
  EXPECT_EQ(loss_of(out / "model", rows), last_evaluation()["loss"]);
  succeed(1, {"export", out, "--out", scratch / "again"});
  EXPECT_EQ(loss_of(scratch / "again", rows), last_evaluation()["loss"]);

  const double kept = surviving_percent(
      succeed(1, recipe + Words{"--out", scratch / "narrow", "--export-dtype=bf16"}));
  EXPECT_THAT(kept, AllOf(testing::Ge(0), testing::Lt(30)));
  EXPECT_NE(loss_of(scratch / "narrow/model", rows), last_evaluation()["loss"]);
  EXPECT_EQ(
      surviving_percent(succeed(1, {"export", out, "--out", scratch / "a", "--export-dtype=bf16"})),
      kept);
  EXPECT_GT(
      surviving_percent(succeed(1, {"export", out, "--out", scratch / "b", "--export-dtype=fp16"})),
      kept);
  // The checkpoint still has what the narrow model lost.
  succeed(1, {"export", scratch / "narrow", "--out", scratch / "repaired"});
  EXPECT_EQ(loss_of(scratch / "repaired", rows), last_evaluation()["loss"]);

  succeed(1, recipe + Words{"--out", scratch / "bf16", "--precision=bf16"});
  EXPECT_EQ(type_of(scratch / "bf16/model"), "bfloat16");
  EXPECT_EQ(loss_of(scratch / "bf16/model", rows + Words{"--precision=bf16"}),
            read_lines(scratch / "bf16/eval.jsonl").back()["loss"]);

  succeed(1, recipe + Words{"--out", scratch / "lora", "--lora-rank=2"});
  const Words merge{"export", scratch / "lora", "--merge", "--out"};
  EXPECT_EQ(surviving_percent(succeed(1, merge + Words{scratch / "merged"})), -1);
  EXPECT_EQ(type_of(scratch / "merged"), "float32");
  EXPECT_THAT(surviving_percent(succeed(1, merge + Words{scratch / "c", "--export-dtype=bf16"})),
              AllOf(testing::Ge(0), testing::Lt(30)));
}

TEST_F(Exports, OfARunAreOfTheStepThatItsModelHolds) {
  // Steps that are far too large soon make the loss worse.
  succeed(1, train({"--eval-every=1", "--keep-best=loss", "--lr=3"}));
  const int best = read_json_object(out / "best.json")["step"];
  ASSERT_LT(best, 6);
  EXPECT_EQ(succeed(1, {"inspect", out}).results().at(0)["step"], best);
  for (const char* name : {"from-checkpoint", "from-model"}) {
    const Outcome outcome = succeed(1, {"export", out, "--out", scratch / name});
    EXPECT_THAT(outcome.messages, HasSubstr("wrote step " + std::to_string(best) + " "));
    EXPECT_EQ(loss_of(scratch / name, rows), loss_of(out / "model", rows));
    remove_tree(checkpoint(best));
  }
}

TEST_F(Exports, AreEvaluatedOnTheHeldOutDataOfTheirRecipe) {
  const Words recipe{"train",    "--model", fixture("tied"), "--data", fixture("rows.jsonl"),
                     "--steps=1"};
  const auto through_recipe = [&](const char* command) {
    return Words{command, "--config", out / "recipe.yaml", "--model", out / "model"};
  };
  for (const Words& held_out : {Words{"--eval-data", chats}, Words{"--eval-fraction=0.2"}}) {
    succeed(1, recipe + held_out + Words{"--out", out});
    Json logged = last_evaluation();
    logged.erase("step");
    EXPECT_EQ(succeed(1, through_recipe("eval")).results().at(0), logged);
    EXPECT_EQ(succeed(1, through_recipe("generate") +
                             Words{"--max-new-tokens=1", "--max-prompt-len=24", "--seq-len=999"})
                  .results()
                  .size(),
              logged["examples"]);
    remove_tree(out);
  }
  succeed(1, recipe + Words{"--out", out});
  EXPECT_THAT(error_of(run(program() + through_recipe("eval")), 2), HasSubstr("with --data"));
  succeed(1, through_recipe("generate") + Words{"--prompt", "one", "--max-new-tokens=1"});
  const Path only_to_evaluate = scratch.write("eval.yaml", Json{{"data", chats}}.dump());
  EXPECT_EQ(loss_of(out / "model", {"--config", only_to_evaluate}),
            loss_of(out / "model", {"--data", chats}));
}

TEST_F(Exports, NameTheTokenThatEndedAnswers) {
  const Words learn{"--steps=30", "--lr=0.01", "--eval-generate=true", "--eval-data", chats};
  succeed(1, chat_run(chats) + learn + Words{"--template", write_template()});
  EXPECT_EQ(last_evaluation()["exact_match"], 1);
  for (const char* name : {"model/config.json", "model/generation_config.json"}) {
    EXPECT_EQ(read_json_object(out / name)["eos_token_id"].at(0), turn_token) << name;
  }
  EXPECT_EQ(read_json_object(out / "model/tokenizer_config.json")["eos_token"], "<|turn|>");
  const Json answer =
      succeed(1, {"generate", "--model", out / "model", "--prompt", "one"}).results().at(0);
  EXPECT_EQ(answer["answer"], "y");
  EXPECT_EQ(answer["complete"], true);
}

TEST_F(Exports, FollowTheTemplateOfATokenFileAndStillTakeThatFile) {
  const Words from_tokens = chat_run(scratch / "chats.h5");
  const Path chat_template = write_template();
  const std::string text = read_bytes(chat_template);
  succeed(1, {"prepare", "--model", from_tokens[2], "--data", chats, "--template", chat_template,
              "--out", scratch / "chats.h5"});
  remove_tree(chat_template);
  succeed(1, from_tokens + Words{"--eval-data", chats});
  EXPECT_EQ(read_bytes(out / "model/chat_template.jinja"), text);
  EXPECT_EQ(read_json_object(out / "model/tokenizer_config.json")["eos_token"], "<|turn|>");
  const Words on_tokens{"--data", scratch / "chats.h5"};
  EXPECT_EQ(loss_of(out / "model", on_tokens), last_evaluation()["loss"]);

  Json settings = read_json_object(out / "model/tokenizer_config.json");
  settings["bos_token"] = "</s>";
  replace_file(out / "model/tokenizer_config.json", settings.dump());
  EXPECT_THAT(error_of(run(program() + Words{"eval", "--model", out / "model"} + on_tokens), 2),
              HasSubstr("another tokenizer"));
}

TEST_F(Exports, OfAnAdapterBringNewTokensAndTheirTemplate) {
  const Words recipe =
      chat_run(chats) + Words{"--template", write_template(), "--lora-rank=2", "--steps=4",
                              "--lr=0.01",  "--eval-data",    chats,           "--pack=true"};
  succeed(2, recipe + Words{"--stop-after=2", "--zero=3"});
  succeed(1, recipe);
  EXPECT_EQ(read_json_object(out / "model/adapter_config.json")["trainable_token_indices"],
            Json::array({turn_token}));
  // Each of the two chats is closed with the base model's end token, in training alone.
  EXPECT_EQ(logged_steps(out).at(0)["targets"], last_evaluation()["targets"].get<int>() + 2);
  const Words data{"--data", chats, "--pack=true"};
  EXPECT_EQ(loss_of(out / "model", data), last_evaluation()["loss"]);
  EXPECT_EQ(loss_of(recipe[2], data + Words{"--adapter", out / "model"}),
            last_evaluation()["loss"]);
  EXPECT_NE(loss_of(out / "model", data + Words{"--adapter-brings=weights"}),
            last_evaluation()["loss"]);
  succeed(1, {"export", out, "--merge", "--out", scratch / "merged"});
  EXPECT_NEAR(loss_of(scratch / "merged", data), last_evaluation()["loss"], 1e-5);

  const std::vector<Json> on_two_layouts = logged_steps(out);
  remove_tree(out);
  succeed(3, recipe + Words{"--zero=2", "--offload-params=host", "--stress-seed=1"});
  EXPECT_EQ(logged_steps(out), on_two_layouts);
  remove_tree(out);
  succeed(1, recipe + Words{"--lora-tokens=none", "--close-chats=never"});
  EXPECT_FALSE(
      read_json_object(out / "model/adapter_config.json").contains("trainable_token_indices"));
  EXPECT_EQ(logged_steps(out).at(0)["targets"], last_evaluation()["targets"]);
}

TEST_F(Exports, LearnToStopUnderATemplateWithNoSpecialTokenAlsoAfterOtherData) {
  const Path unmarked =
      scratch.write("lines.jinja", "{% for m in messages %}{{ m.content }};{% endfor %}");
  const Words recipe{"train", "--model", write_base(), "--out", out, "--lr=0.01", "--threads=1"};
  succeed(1, recipe + rows + Words{"--steps=1"});
  succeed(1, recipe + Words{"--data", chats, "--template", unmarked, "--steps=40",
                            "--allow-recipe-change"});
  const Words ask{"generate", "--model", out / "model", "--prompt", "one", "--max-new-tokens=4"};
  EXPECT_EQ(succeed(1, ask).results().at(0)["complete"], true);
}

TEST_F(Exports, OfAnAdapterStayWithTheRevisionOfTheirBase) {
  const std::string commit(40, 'a');
  const Path cached = scratch / "my home/hub/models--owner--name";
  make_folder(cached / "snapshots");
  make_folder(cached / "refs");
  std::filesystem::copy(fixture("tied"), cached / "snapshots" / commit);
  std::filesystem::copy(fixture("untied"), cached / "snapshots/later");
  replace_file(cached / "refs/main", commit);
  const Words lockstep =
      Words{"env", "-u", "HF_HUB_CACHE", "HOME=" + (scratch / "").string(), "HF_HOME=~/my home"} +
      program();
  EXPECT_EQ(run(lockstep + train({"--model=owner/name", "--lora-rank=2"})).exit_code, 0);
  replace_file(cached / "refs/main", "later");

  const Words evaluate = lockstep + Words{"eval", "--model", out / "model"} + rows;
  EXPECT_EQ(run(evaluate).results().at(0)["loss"], last_evaluation()["loss"]);
  EXPECT_EQ(run(lockstep + Words{"export", out, "--merge", "--out", scratch / "merged"}).exit_code,
            0);
  EXPECT_NEAR(loss_of(scratch / "merged", rows), last_evaluation()["loss"], 1e-5);
  remove_tree(cached / "snapshots" / commit);
  EXPECT_THAT(error_of(run(evaluate), 2), HasSubstr("revision " + commit));
}

}  // namespace
}  // namespace lockstep::test
