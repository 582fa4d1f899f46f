// Records whose fields are named by role, and rows that lose the end of their prompt.
#include "io/examples/example_source.hpp"
#include "io/records/column_roles.hpp"
#include "tests/io/data/data_files.hpp"

namespace lockstep::test {
namespace {

TEST(ColumnRoles, FindATablesHeaderAndJoinThePromptAndTheQuery) {
  RecordFormat format;
  format.columns.push_back(ColumnRoles::parse("prompt=Q, query=more, response=text"));
  const Dataset table = read_file("a.csv", "Title\nq;more;text\na;b;c\n;b;c\na;;c\n", format);
  const Dataset wanted = read_data(R"({"prompt": "a\nb", "response": "c"}
      {"prompt": "b", "response": "c"}
      {"prompt": "a", "response": "c"})");
  EXPECT_EQ(table.fingerprint(), wanted.fingerprint());
  EXPECT_THAT(read_data(R"({"q": "a", "mroe": "b", "text": "c"})", format).notes(),
              testing::Contains(AllOf(HasSubstr("warning"), HasSubstr("\"more\""))));
  EXPECT_THAT(refusal([&] { read_data(R"({"q": "a", "response": "c"})", format); }),
              HasSubstr("the field \"text\""));
}

TEST(ColumnRoles, OfTheClosestNameApplyToAFile) {
  std::vector<ColumnRoles> all;
  for (const char* entry : {"./data/:text=folder", "a.json:text=file", "b/a.json:text=closer"}) {
    all.push_back(ColumnRoles::parse(entry));
  }
  const auto field_for = [&](const char* file) {
    const auto roles = ColumnRoles::for_file(all, file);
    return roles ? roles->fields.at("text") : "";
  };
  EXPECT_EQ(field_for("/data/a.json"), "file");
  EXPECT_EQ(field_for("/data/b/a.json"), "closer");
  EXPECT_EQ(field_for("/data/ba.json"), "folder");
  EXPECT_EQ(field_for("/database/c.json"), "");
}

TEST(ColumnRoles, ThatMakeNoRecordAreRefused) {
  for (const char* entry :
       {"", "prompt", "chosen=a", "text=", "text=a,text=b", "text=a,system=b"}) {
    EXPECT_THAT(refusal([&] { ColumnRoles::parse(entry); }),
                testing::AnyOf(HasSubstr("expected"), HasSubstr("twice")))
        << entry;
  }
}

/// Capitals are targets.
std::string left_of(const std::string& text, Index max_length) {
  Example example{{text.begin(), text.end()}, {}};
  for (const Token id : example.ids) example.labels.push_back(id < 'a' ? id : no_target);
  ExampleRules{.max_length = max_length, .cuts_both = true}.cut(example);
  for (std::size_t at = 0; at < example.ids.size(); ++at) {
    EXPECT_EQ(example.labels.at(at), example.ids[at] < 'a' ? example.ids[at] : no_target);
  }
  return {example.ids.begin(), example.ids.end()};
}

// LLaMA-Factory's infer_seqlen gives these lengths.
TEST(CuttingBoth, SparesAShortPartAndOtherwiseSharesTheRoom) {
  EXPECT_EQ(left_of("abcdefghijAB", 8), "abcdefAB");
  EXPECT_EQ(left_of("abABCDEFGHIJ", 8), "abABCDEF");
  EXPECT_EQ(left_of("abcdefghijABCDE", 8), "abcdefAB");
  EXPECT_EQ(left_of("abABcdefghijCkD", 9), "abABcdefC");
  EXPECT_EQ(left_of("abABcdC", 4), "abAB");
  EXPECT_EQ(left_of("abAB", 8), "abAB");
}

}  // namespace
}  // namespace lockstep::test
