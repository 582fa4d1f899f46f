// Safetensors and the rest of a model's folder.
#include <cstdlib>

#include "io/weights/hub_cache.hpp"
#include "io/weights/model_folder.hpp"
#include "tests/support/capped.hpp"
#include "tests/support/files.hpp"
#include "tests/support/weight_file.hpp"

namespace lockstep::test {
namespace {

TensorSpec spec(const std::string& name, std::vector<Index> shape, const std::string& tied = "") {
  return {name, std::move(shape), true, {}, tied};
}

class Safetensors : public testing::Test {
 protected:
  void write(const std::vector<TensorSpec>& tensors, const std::vector<float>& values,
             DType dtype = DType::fp32) const {
    remove(path);
    write_weight_file(path, tensors, dtype, values);
  }

  std::vector<float> read(const TensorSpec& tensor, Index first = 0) const {
    const SafetensorsReader reader(path.parent_path());
    reader.check({tensor}, {"other"});
    std::vector<float> values(tensor.elements() - first);
    reader.read(tensor, first, values);
    return values;
  }

  std::string refusal_of(const TensorSpec& tensor) const {
    return refusal([&] { read(tensor); });
  }

  Scratch scratch;
  Path path = scratch / "model.safetensors";
};

TEST_F(Safetensors, ReadsSlicesInEveryType) {
  for (const auto& [dtype, rounded] :
       {std::pair{DType::fp32, 0.99F}, {DType::bf16, 0.98828125F}, {DType::fp16, 0.990234375F}}) {
    write({spec("other", {1}), spec("w", {2, 2})}, {9, 1, 2, -3, 0.99F}, dtype);
    EXPECT_THAT(read(spec("w", {2, 2}), 2), ElementsAre(-3, rounded));
    EXPECT_EQ(SafetensorsReader(scratch / "").common_dtype({spec("w", {2, 2})}), dtype);
  }
}

TEST_F(Safetensors, NamesTensorsThatDoNotFit) {
  write({spec("w", {2, 1}), spec("bias", {1})}, {1, 2, 3});
  EXPECT_THAT(refusal_of(spec("v", {2})), HasSubstr("tensor v of shape [2] is missing"));
  EXPECT_THAT(refusal_of(spec("bias", {1, 1})), HasSubstr("[1, 1] from config.json, found [1]"));
  EXPECT_THAT(refusal_of(spec("w", {2, 1})), HasSubstr("tensor bias is not part of the model"));
  write({spec("w", {2})}, {1, NAN});
  EXPECT_THAT(refusal_of(spec("w", {2})), HasSubstr("nan at element 1"));
}

TEST_F(Safetensors, TakesATiedTensorUnderEitherNameUnlessTheyDiffer) {
  const TensorSpec tied = spec("embedding", {1}, "head");
  write({spec("head", {1})}, {4});
  EXPECT_THAT(read(tied), ElementsAre(4));
  write({spec("head", {1}), tied}, {4, 4});
  EXPECT_THAT(read(tied), ElementsAre(4));
  write({spec("head", {1}), tied}, {4, 5});
  EXPECT_THAT(refusal_of(tied), HasSubstr("their values differ"));
}

TEST_F(Safetensors, ATensorWithNoNameIsTiedToNothing) {
  write({spec("", {1}), spec("w", {1})}, {4, 5});
  float value = 0;
  SafetensorsReader(scratch / "").read(spec("w", {1}), 0, {&value, 1});
  EXPECT_EQ(value, 5);
}

TEST_F(Safetensors, RefusesAFileCutAtAnyLength) {
  write({spec("w", {3})}, {1, 2, 3});
  for (auto length = static_cast<Index>(file_size(path)) - 1; length >= 0; --length) {
    resize_file(path, length);
    EXPECT_THAT(refusal_of(spec("w", {3})),
                AllOf(HasSubstr("model.safetensors"), HasSubstr("cut off")));
  }
}

TEST_F(Safetensors, RefusesBrokenHeaders) {
  for (const auto& [header, problem] : std::map<std::string, std::string>{
           {R"({"w": {"dtype": "I32", "shape": [1], "data_offsets": [0, 4]}})", "found I32"},
           {R"({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 8]}})", "4 bytes, found 8"},
           {R"({"w": {"dtype": "F32", "shape": [1], "data_offsets": [-4, 0]}})", "impossible"},
           {R"({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]},
                "other": {"dtype": "F32", "shape": [1], "data_offsets": [2, 6]}})",
            "overlaps"},
           {R"({"w": {"dtype": "F32", "shape": [1]}})", "data_offsets"},
           {"{oops", "broken JSON"}}) {
    std::string length(8, '\0');
    length[0] = static_cast<char>(header.size());
    scratch.write("model.safetensors", length.append(header).append(8, '\0'));
    EXPECT_THAT(refusal_of(spec("w", {1})), HasSubstr(problem));
  }
  scratch.write("model.safetensors", "version https://git-lfs");
  EXPECT_THAT(refusal_of(spec("w", {1})), HasSubstr("Git LFS"));
}

TEST_F(Safetensors, RefusesAVastHeaderBeforeReadingIt) {
  const Capped capped(256);
  for (const auto& [length, problem] : std::map<std::uint64_t, std::string>{
           {~std::uint64_t{0}, "up to 16 MiB"}, {17 << 20, "up to 16 MiB"}, {16 << 20, "nested"}}) {
    scratch.write("model.safetensors",
                  std::string(reinterpret_cast<const char*>(&length), 8).append(17 << 20, '['));
    EXPECT_THAT(refusal_of(spec("w", {1})), HasSubstr(problem));
  }
}

TEST(ModelFolder, ExportsEveryFileOfATokenizer) {
  const Scratch scratch;
  const Words names{"added_tokens.json",
                    "additional_chat_templates/tools.jinja",
                    "chat_template.jinja",
                    "chat_template.json",
                    "cl100k_base.tiktoken",
                    "merges.txt",
                    "modeling_own.py",
                    "preprocessor_config.json",
                    "processor_config.json",
                    "qwen.tiktoken",
                    "special_tokens_map.json",
                    "tekken.json",
                    "tiktoken.model",
                    "tokenizer.json",
                    "tokenizer.model",
                    "tokenizer_config.json",
                    "video_preprocessor_config.json",
                    "vocab.json",
                    "vocab.txt"};
  for (const std::string& name : names) scratch.write("source/" + name, name);
  const SmallFiles files = companion_files(scratch / "source", {{"auto_map", {}}}, DType::fp32);
  for (const auto& file : files) EXPECT_EQ(file.first.find('/'), std::string::npos);
  ModelExport model(scratch / "out", {spec("w", {1})}, DType::fp32, files);
  model.append(spec("w", {1}), std::vector{1.0F});
  model.publish();
  for (const std::string& name : names) EXPECT_EQ(read_bytes(scratch / "out" / name), name);
}

TEST(ModelFolder, ExportsAnAdapterAsOneFile) {
  const Scratch scratch;
  const std::vector<TensorSpec> tensors{spec("a", {1}), spec("b", {1})};
  ModelExport model(scratch / "out", tensors, DType::fp32, {{"adapter_config.json", "{}"}}, 4);
  for (const TensorSpec& tensor : tensors) model.append(tensor, std::vector{1.0F});
  model.publish();
  EXPECT_THAT(names_in(scratch / "out"),
              ElementsAre("adapter_config.json", "adapter_model.safetensors"));
  EXPECT_EQ(SafetensorsReader(scratch / "out", "adapter_model").shapes().size(), 2U);
}

TEST(ModelFolder, IsFoundInTheHubCache) {
  const Scratch cache;
  cache.write("models--owner--name/refs/main", "abc\n");
  setenv("HF_HUB_CACHE", (cache / "").c_str(), 1);
  EXPECT_EQ(find_model("owner/name"), cache / "models--owner--name/snapshots/abc");
  EXPECT_THAT(refusal([] { find_model("owner/other"); }), HasSubstr("'owner/other' is neither"));
  unsetenv("HF_HUB_CACHE");
}

TEST(ModelFolder, ExportsRotarySettingsForBothVersionsOfTransformers) {
  const Json source = read_json_object(fixture("tied/config.json"));
  const Json config =
      Json::parse(companion_files(fixture("tied"), source, DType::fp16).at("config.json"));
  EXPECT_EQ(config["rope_theta"], 500000);
  EXPECT_EQ(config["rope_scaling"]["rope_type"], "llama3");
  EXPECT_EQ(config["rope_parameters"], source["rope_parameters"]);
  EXPECT_EQ(config["dtype"], "float16");
  EXPECT_EQ(config["torch_dtype"], "float16");
}

}  // namespace
}  // namespace lockstep::test
