#include "tests/io/data/data_files.hpp"

namespace lockstep::test {
namespace {

TEST(PreparedFiles, OfAnOldRunAreNotCheckedAgainstATokenizerThatItCouldNotRead) {
  const Scratch scratch;
  const std::string ranks = read_bytes(fixture("text/tiktoken/cl100k_base.tiktoken"));
  const Path model = scratch.write("model/qwen.tiktoken", ranks).parent_path();
  const auto rows = [&](bool is_old) {
    return DataReader(model, rules_for(16), {.encoding = {.follows_first_release = is_old}})
        .read({fixture("token-file-v1/tokens.h5")})
        .rows();
  };
  EXPECT_GT(rows(true), 0);
  EXPECT_THAT(refusal([&] { rows(false); }), HasSubstr("another tokenizer"));
}

}  // namespace
}  // namespace lockstep::test
