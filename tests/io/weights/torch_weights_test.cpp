// Weights from torch.save; tests/reference/torch_fixtures.py wrote the files.
#include "io/weights/safetensors.hpp"
#include "tests/support/capped.hpp"
#include "tests/support/files.hpp"

namespace lockstep::test {
namespace {

class TorchWeights : public testing::Test {
 protected:
  static std::string saved(const std::string& name) {
    return read_bytes(fixture("torch/" + name + ".bin"));
  }

  std::string refusal_of(const std::string& contents) const {
    scratch.write("pytorch_model.bin", contents);
    return refusal([&] { SafetensorsReader(scratch / "").shapes(); });
  }

  Scratch scratch;
};

TEST_F(TorchWeights, ReadsEverySliceOfViewsOfSharedStorage) {
  const std::vector<std::pair<TensorSpec, std::vector<float>>> cases{
      {{"plain", {2, 3}, true, {}, "tied"}, {0, 1, 2, 3, 4, 5}},
      {{"offset", {4}, true, {}, ""}, {10, 11, 12, 13}},
      {{"transposed", {3, 2}, true, {}, ""}, {20, 23, 21, 24, 22, 25}},
      {{"gaps", {2, 3}, true, {}, ""}, {1, 3, 5, 121, 123, 125}},
      {{"repeated", {2, 2}, true, {}, ""}, {7, 8, 7, 8}},
      {{"half", {2}, true, {}, ""}, {0.5, -2}},
      {{"brain", {2, 2}, true, {}, ""}, {1, 3, 2, 4}}};
  std::vector<TensorSpec> tensors(cases.size());
  for (std::size_t i = 0; i < cases.size(); ++i) tensors[i] = cases[i].first;
  for (const char* layout : {"zip", "stream", "protocol-4"}) {
    scratch.write("pytorch_model.bin", saved(layout));
    const SafetensorsReader reader(scratch / "");
    reader.check(tensors, {"unused.*"});
    for (const auto& [tensor, wanted] : cases) {
      for (auto first = wanted.begin(); first != wanted.end(); ++first) {
        for (auto last = first; last != wanted.end(); ++last) {
          std::vector<float> values(last + 1 - first);
          reader.read(tensor, first - wanted.begin(), values);
          EXPECT_EQ(values, std::vector(first, last + 1)) << layout << " " << tensor.name;
        }
      }
    }
  }
}

TEST_F(TorchWeights, AreFoundByAnIndexOrAsAnAdapter) {
  scratch.write("1.bin", saved("stream"));
  scratch.write("2.bin", saved("other"));
  scratch.write("adapter_model.bin", saved("other"));
  scratch.write("pytorch_model.bin.index.json",
                R"({"weight_map": {"plain": "1.bin", "other": "2.bin"}})");
  EXPECT_EQ(SafetensorsReader(scratch / "").shapes().size(), 12U);
  EXPECT_THAT(SafetensorsReader(scratch / "", "adapter_model").shapes().at("other"),
              ElementsAre(1));
}

TEST_F(TorchWeights, RefusesAllButTensorsByName) {
  EXPECT_THAT(refusal_of(saved("module")), HasSubstr("refers to torch.nn.modules.linear.Identity"));
  EXPECT_THAT(refusal_of(saved("nested")), HasSubstr("entry state_dict: expected a tensor"));
  EXPECT_THAT(refusal_of("\x80\002cbuiltins\nprint\n)R."), HasSubstr("refers to builtins.print"));
  EXPECT_THAT(refusal_of("\x80\2(ibuiltins\nprint\n."), HasSubstr("instruction 0x69"));
  EXPECT_THAT(refusal_of("\x80\2}."), HasSubstr("another pickle"));
  EXPECT_THAT(refusal_of("version https://git-lfs"), HasSubstr("Git LFS"));
}

TEST_F(TorchWeights, RefusesAFileThatIsCutOff) {
  for (const char* layout : {"zip", "stream"}) {
    const std::string whole = saved(layout);
    for (std::size_t length = 0; length < whole.size(); length += length < 64 ? 1 : 41) {
      EXPECT_THAT(refusal_of(whole.substr(0, length)),
                  AllOf(HasSubstr("pytorch_model.bin"), HasSubstr("cut off")));
    }
  }
}

TEST_F(TorchWeights, RefusesAMemberThatCannotBeReadInPlace) {
  const std::string whole = saved("zip");
  const auto with_entry = [&](std::size_t at, const std::string& bytes) {
    return refusal_of(std::string(whole).replace(whole.find("PK\1\2") + at, bytes.size(), bytes));
  };
  EXPECT_THAT(with_entry(10, "\x08"), HasSubstr("data.pkl is compressed"));
  EXPECT_THAT(with_entry(20, std::string(8, '\x7f')), HasSubstr("cut off"));  // Its two sizes,
  EXPECT_THAT(with_entry(42, std::string(4, '\x7f')), HasSubstr("cut off"));  // and its place.
}

TEST_F(TorchWeights, RefusesATensorThatReachesPastItsStorage) {
  std::string contents = saved("stream");
  contents.at(contents.find("QK\x0a") + 2) = static_cast<char>(237);
  EXPECT_THAT(refusal_of(contents),
              HasSubstr("tensor offset needs 964 bytes of its storage, found 960"));
}

TEST_F(TorchWeights, RefusesAVastPickle) {
  const Capped capped;
  EXPECT_THAT(refusal_of("\x80\2" + std::string(3'000'000, ']')),
              HasSubstr("2 million instructions"));
  EXPECT_THAT(refusal_of("\x80\2X\xff\xff\xff\xff"), HasSubstr("cut off"));
}

}  // namespace
}  // namespace lockstep::test
