// What a tokenizer's class or its model's type adds to the files, and how exports keep that.
#include "io/chat/exported_tokenizer.hpp"
#include "io/tokenizer/tokenizer_files.hpp"
#include "io/weights/model_folder.hpp"
#include "tests/support/files.hpp"

namespace lockstep::test {
namespace {

class TokenizerFamily : public testing::Test {
 protected:
  /// A fixture's tokenizer, for a model of another type.
  void copy(const std::string& format, const std::string& model_type) const {
    const Path source = fixture("text/" + format);
    for (const std::string& name : names_in(source)) scratch.write(name, read_bytes(source / name));
    write("config.json", {{"model_type", model_type}});
  }
  void write(const std::string& name, const Json& contents) const {
    scratch.write(name, contents.dump());
  }
  SmallFiles exported(const std::string& chat_template, const TokenizerUse& use) const {
    SmallFiles files = companion_files(folder, Json::object(), DType::fp32);
    export_tokenizer(TextEncoder(folder, chat_template), use, files);
    return files;
  }
  Json exported_class() const {
    return Json::parse(exported("auto", {}).at("tokenizer_config.json")).at("tokenizer_class");
  }

  Scratch scratch;
  const Path folder = scratch / "";
};

TEST_F(TokenizerFamily, MixtralsFileIsTakenAsWritten) {
  copy("metaspace", "mixtral");
  const Tokenizer written(read_json_object(folder / "tokenizer.json"));
  const std::string text = " the</s>the";
  EXPECT_EQ(read_tokenizer_files(folder).tokenizer.encode(text), written.encode(text));
  write("config.json", {{"model_type", "llama"}});
  EXPECT_NE(read_tokenizer_files(folder).tokenizer.encode(text), written.encode(text));
}

TEST_F(TokenizerFamily, GemmaPutsNoSpaceBeforeATextAndRemovesNone) {
  copy("sentencepiece", "gemma2");
  write("tokenizer_config.json", Json::object());
  const Tokenizer tokenizer = read_tokenizer_files(folder).tokenizer;
  for (const char* text : {"the", " the"})
    EXPECT_EQ(tokenizer.decode(tokenizer.encode(text), false), text);
  EXPECT_EQ(exported_class(), "GemmaTokenizer");
}

TEST_F(TokenizerFamily, AnExportKeepsTheStartTokenThatGptNeoxsClassDrops) {
  Json description = read_json_object(fixture("text/prefix.json"));
  description["normalizer"] = {{"type", "NFC"}};
  description["pre_tokenizer"] = {{"type", "ByteLevel"}, {"add_prefix_space", false}};
  description["post_processor"] = nullptr;
  write("config.json", {{"model_type", "gpt_neox"}});
  write("tokenizer.json", description);
  EXPECT_EQ(exported_class(), "GPTNeoXTokenizer");
  description["post_processor"] = Json::parse(R"({"type": "TemplateProcessing",
      "single": [{"SpecialToken": {"id": "start"}}, {"Sequence": {"id": "A"}}],
      "special_tokens": {"start": {"ids": [0]}}})");
  write("tokenizer.json", description);
  EXPECT_EQ(exported_class(), "PreTrainedTokenizerFast");
}

TEST_F(TokenizerFamily, AProcessorsTemplateIsReadLastAndExportedAsTheRunHadIt) {
  copy("metaspace", "gemma3");
  const std::string own = "{% for m in messages %}{{ m.content + eos_token }}{% endfor %}";
  write("chat_template.json", {{"chat_template", own}});
  EXPECT_EQ(TextEncoder(folder, "auto").template_in_jinja(), own);
  const SmallFiles kept = exported("auto", {.has_template = true});
  EXPECT_EQ(kept.at("chat_template.json"), read_bytes(folder / "chat_template.json"));
  EXPECT_EQ(kept.at("chat_template.jinja"), own);

  for (const SmallFiles& files : {exported("chatml", {.has_template = true}),
                                  exported("auto", {.has_template = true, .end = 0})}) {
    EXPECT_NE(files.at("chat_template.jinja"), own);
    EXPECT_EQ(Json::parse(files.at("chat_template.json")).at("chat_template"),
              files.at("chat_template.jinja"));
  }

  scratch.write("chat_template.jinja", own + "!");
  EXPECT_EQ(TextEncoder(folder, "auto").template_in_jinja(), own + "!");
}

}  // namespace
}  // namespace lockstep::test
