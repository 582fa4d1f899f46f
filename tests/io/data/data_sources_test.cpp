// Which files a name stands for, and how they are cut into records. The fixtures, and what the
// datasets library reads from them, come from tests/reference/dataset_fixtures.py.
#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "io/data/data_paths.hpp"
#include "io/data/declared_classes.hpp"
#include "tests/io/data/data_files.hpp"

namespace lockstep::test {
namespace {

using testing::Contains;
using testing::IsEmpty;

class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value) : name_(name) {
    if (const char* before = std::getenv(name)) before_ = before;
    setenv(name, value.c_str(), 1);
  }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable() { before_ ? setenv(name_, before_.value().c_str(), 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> before_;
};

RecordFormat format_of_first_release() {
  RecordFormat format;
  format.encoding.follows_first_release = true;
  return format;
}

Json records_in(const std::vector<Path>& files, const RecordFormat& format = {},
                Purpose purpose = Purpose::predict, Words* notes = nullptr) {
  Json records = Json::array();
  for (const Path& file : files) {
    const auto source = open_records(
        file, [&](const Words& names) { return RecordShape::fits(names, format, purpose); }, format,
        purpose);
    while (const auto record = source->next())
      records.push_back(Json::parse(record->parse().dump()));
    if (notes != nullptr) *notes = source->notes;
  }
  return records;
}

class DataSources : public testing::Test {
 protected:
  void touch(const std::string& folder, const Words& names) const {
    for (const std::string& name : names) scratch.write(Path(folder) / name, "");
  }
  /// Names and files are relative to `base`.
  Words files(Words names, DataUse use = DataUse::training, const RecordFormat& format = {}) {
    for (std::string& name : names)
      name = name.starts_with("owner/") ? name : (base / name).string();
    const std::vector<DataEntry> entries = expand_data_paths(names, use, format);
    notes.clear();
    for (const DataEntry& entry : entries) notes = notes + entry.notes;
    Words found;
    for (const Path& file : files_of(entries)) found.push_back(file.lexically_relative(base));
    return found;
  }
  std::string refusal_of(const std::string& name, DataUse use = DataUse::training) {
    return refusal([&] { files({name}, use); });
  }
  Words texts(const std::string& name, const std::string& contents,
              const RecordFormat& format) const {
    Words all;
    for (const Json& record : records_in({scratch.write(name, contents)}, format)) {
      all.push_back(record.at("text"));
    }
    return all;
  }

  const Scratch scratch;
  Path base = scratch / "d";
  Words notes;
  const Json from_library = read_json_object(fixture("datasets/expected.json"));
  const ScopedVariable hub{"HF_HUB_CACHE", scratch / "hub"};
  const ScopedVariable built{"HF_DATASETS_CACHE", fixture("datasets/cache")};
};

TEST_F(DataSources, WhatLiesBesideDataIsLeftOutAndListed) {
  const Words data{"a.jsonl", "citation.csv", "license_plates.txt"};
  const Words beside{"LICENSE.txt",   "README.md",   "DATA_LICENSE",
                     "readme_zh.txt", "NOTICE",      "CITATION.cff",
                     "a.jsonl~",      "a.jsonl.bak", "dataset_infos.json",
                     "state.json",    "make.py",     "SHA256SUMS",
                     "plot.png",      "a.zip"};
  touch(base, data + beside);
  for (const Words& names : {Words{""}, Words{"*"}, beside + data}) {
    EXPECT_EQ(files(names), data);
    for (const std::string& name : beside) EXPECT_THAT(notes, Contains(HasSubstr(name)));
  }
  EXPECT_THAT(files({"LICENSE.txt"}), ElementsAre("LICENSE.txt"));
  EXPECT_THAT(files({"*.py"}), ElementsAre("make.py"));
  EXPECT_THAT(files({""}, DataUse::training, {.text_unit = TextUnit::file}), Contains("make.py"));
  touch(base / "pictures", {"a.png"});
  EXPECT_THAT(refusal_of("pictures"), AllOf(HasSubstr("no files"), HasSubstr("a.png")));
  EXPECT_EQ(files({"*"}), data);
}

TEST_F(DataSources, MarkdownIsDataUnlessItLiesBesideRecords) {
  touch(base, {"README.md", "index.md", "guide/testing-tips.md", "guide/training.md"});
  EXPECT_THAT(files({""}), ElementsAre("guide/testing-tips.md", "guide/training.md", "index.md"));
  touch(base, {"a.jsonl"});
  EXPECT_THAT(files({""}), ElementsAre("a.jsonl"));
  EXPECT_THAT(notes,
              ElementsAre(HasSubstr("index.md"), AllOf(HasSubstr("warning"), HasSubstr("guide"))));
}

TEST_F(DataSources, SubfoldersAreReadButForRunsAndLoops) {
  touch(base, {"en/a.jsonl", "fr/x/a.jsonl", "run/recipe.yaml", "run/metrics.jsonl"});
  create_directory_symlink(base, base / "en/back");
  EXPECT_THAT(files({""}), ElementsAre("en/a.jsonl", "fr/x/a.jsonl"));
  EXPECT_THAT(notes, ElementsAre(HasSubstr("run")));
}

TEST_F(DataSources, AFolderDoesNotTrainOnItsHeldOutSplits) {
  touch(base / "a", {"train.csv", "dev.csv", "Test.csv", "all.csv"});
  EXPECT_THAT(files({"a"}), ElementsAre("a/train.csv"));
  EXPECT_THAT(
      notes, ElementsAre(AllOf(HasSubstr("Test.csv"), HasSubstr("dev.csv")), HasSubstr("all.csv")));
  EXPECT_THAT(files({"a"}, DataUse::evaluation), ElementsAre("a/dev.csv"));
  EXPECT_THAT(files({"a:test"}), ElementsAre("a/Test.csv"));
  EXPECT_EQ(files({"a:all"}).size(), 4U);
  EXPECT_THAT(refusal_of("a:train[:10%]"), HasSubstr("one of: train, test, validation"));
  EXPECT_THAT(refusal_of("a/all.csv:train"), HasSubstr("is a file"));
  EXPECT_EQ(files({"a/*"}).size(), 4U);
  EXPECT_THAT(notes, ElementsAre(AllOf(HasSubstr("warning"), HasSubstr("Test.csv"))));

  touch(base / "b", {"contest.txt", "more.txt", "test/a.txt"});
  EXPECT_THAT(files({"b"}), ElementsAre("b/contest.txt", "b/more.txt"));
  touch(base / "c:d", {"human_eval_train.txt", "more.txt"});
  EXPECT_EQ(files({"c:d"}).size(), 2U);
  touch(base / "e", {"x_test.txt", "y_dev.txt", "z.txt"});
  EXPECT_EQ(files({"e"}, DataUse::evaluation).size(), 3U);
}

TEST_F(DataSources, ASplitOfTokenFilesListsTheTextThatItWasMadeFrom) {
  touch(base, {"train_0.bin", "train_0.idx", "train.jsonl", "valid_0.bin", "valid_0.idx"});
  EXPECT_THAT(files({""}), ElementsAre("train_0.bin"));
  EXPECT_THAT(notes, ElementsAre(HasSubstr("valid_0.bin"), HasSubstr("train.jsonl")));
}

TEST_F(DataSources, TheFirstReleasesRunsKeepTheirFiles) {
  const Words all{"LICENSE.txt", "test.txt", "train.txt"};
  touch(base, all + Words{"inner/a.txt"});
  for (const Words& names : {Words{""}, Words{"*.txt"}, all}) {
    EXPECT_EQ(files(names, DataUse::training, format_of_first_release()), all);
    EXPECT_THAT(notes, IsEmpty());
  }
  EXPECT_THAT(texts("a.md", R"({"text": "a"})", format_of_first_release()), ElementsAre("a"));
}

TEST_F(DataSources, ARepositoryInTheCacheGivesTheFilesThatTheLibraryReads) {
  for (const auto& repository : from_library.at("repositories").items()) {
    const std::string name = "owner/" + repository.key();
    base = scratch / ("hub/datasets--owner--" + repository.key()) / "snapshots/abc";
    for (const auto& file : repository.value().at("files").items()) {
      scratch.write(base / file.key(), file.value());
    }
    for (const auto& choice : repository.value().at("choices").items()) {
      Words wanted = choice.value();
      // The library orders these by which of its patterns they fit.
      if (repository.key() == "files") std::ranges::sort(wanted);
      EXPECT_EQ(files({fmt::format("{}:{}", name, choice.key())}), wanted) << name;
    }
  }
  EXPECT_EQ(files({"owner/carded"}), files({"owner/carded:main:train"}));
  EXPECT_EQ(files({"owner/carded:more"}, DataUse::evaluation), files({"owner/carded:more:test"}));
  EXPECT_THAT(refusal_of("owner/carded:less:train"), HasSubstr("one of: main, more, flat"));
  EXPECT_THAT(refusal_of("owner/pushed"), HasSubstr("one of: test_sft, train_sft"));
  EXPECT_THAT(refusal_of("owner/unsplit", DataUse::evaluation), HasSubstr("one of: train"));
  EXPECT_THAT(refusal_of("owner/absent:train"), HasSubstr("downloads nothing"));

  remove(scratch / "hub/datasets--owner--pushed/snapshots/abc/data/train_sft-00001-of-00002.jsonl");
  EXPECT_THAT(refusal_of("owner/pushed:train_sft"), HasSubstr("has 1 of the 2 files"));
  remove(scratch / "hub/datasets--owner--carded/snapshots/abc/main/b.jsonl");
  EXPECT_THAT(refusal_of("owner/carded"), HasSubstr("are not there"));
}

TEST_F(DataSources, ACardIsHonouredOrRefused) {
  touch(base, {"a.json"});
  const auto refusal_for = [&](const std::string& yaml) {
    scratch.write(base / "README.md", "---\r\nconfigs:\r\n" + yaml + "\r\n---\r\n# Title: [");
    return refusal_of("");
  };
  EXPECT_THAT(refusal_for("- {config_name: a, field: rows}"), HasSubstr("the setting \"field\""));
  EXPECT_THAT(refusal_for("- config_name: a\n- config_name: b"), HasSubstr("several configs"));
  EXPECT_THAT(refusal_for("- {a"), HasSubstr("README.md: broken YAML"));
  EXPECT_THAT(refusal_for("- &a [*a]"), HasSubstr("too large or too deep"));
}

TEST_F(DataSources, SavedShardsComeInTheirListedOrder) {
  touch(base, {"a.arrow", "b.arrow", "c.arrow"});
  const std::string listed =
      R"({"_data_files": [{"filename": "b.arrow"}, {"filename": "a.arrow"}])";
  scratch.write(base / "state.json", listed + "}");
  EXPECT_THAT(files({""}), ElementsAre("b.arrow", "a.arrow"));
  scratch.write(base / "state.json",
                listed + R"(, "_indices_data_files": [{"filename": "c.arrow"}]})");
  EXPECT_THAT(refusal_of(""), HasSubstr("flatten_indices"));
}

TEST_F(DataSources, TextIsCutIntoLinesParagraphsOrFiles) {
  const std::string saved = "\xef\xbb\xbf{\"text\": 1}\r\n b\r\n \r\n\r\nc\r\n";
  EXPECT_THAT(texts("a.txt", saved, {.text_unit = TextUnit::line}),
              ElementsAre("{\"text\": 1}", " b", "c"));
  EXPECT_THAT(texts("a.c", saved, {.text_unit = TextUnit::paragraph}),
              ElementsAre("{\"text\": 1}\n b", "c"));
  EXPECT_THAT(texts("a", saved, {.text_unit = TextUnit::file}),
              ElementsAre("{\"text\": 1}\n b\n \n\nc\n"));
  for (const std::string document :
       {"[a](b)\n\nc", R"({"text": "a"})", "prompt | response\na | b\n"}) {
    EXPECT_THAT(texts("a.md", document, {}), ElementsAre(document));
  }
  EXPECT_THAT(texts("a.md", " \n", {}), IsEmpty());
  EXPECT_THAT(texts("a.jsonl", R"({"text": "a"})", {.text_unit = TextUnit::file}),
              ElementsAre("a"));
  EXPECT_THAT(refusal([&] { texts("a.md", "long\nb\n\xff", {}); }), HasSubstr("a.md line 3"));
  EXPECT_THAT(refusal([&] { texts("a.md", std::string(longest_record + 1, 'a'), {}); }),
              HasSubstr("the file is over 64 MiB"));
}

TEST_F(DataSources, AQuotedEmptyCellIsAnEmptyText) {
  EXPECT_EQ(records_in({scratch.write("a.csv", "prompt,response\na,\"\",\"\"\n\"\",b\nc,\n")}),
            Json::parse(R"([{"prompt": "a", "response": ""}, {"prompt": "", "response": "b"},
                            {"prompt": "c", "response": null}])"));
}

TEST_F(DataSources, ClassesAreDeclaredByACardOrAnInfoFile) {
  const Path rows = scratch.write("d/data/a.csv", "text,label\na-1,1\nb,-1\n");
  EXPECT_THAT(declared_classes({rows}, {}), IsEmpty());
  scratch.write("d/README.md", R"(---
dataset_info:
  features:
  - {name: text, dtype: string}
  - name: label
    dtype:
      class_label:
        names: {'1': 'no', '0': 'yes'}
---)");
  EXPECT_THAT(declared_classes({rows}, {}), ElementsAre("yes", "no"));
  EXPECT_THAT(declared_classes({rows}, {.label_field = "text"}), IsEmpty());
  EXPECT_EQ(records_in({rows}, {}, Purpose::classify).size(), 1U);
  EXPECT_THAT(declared_classes({rows}, format_of_first_release()), IsEmpty());
  EXPECT_EQ(records_in({rows}, format_of_first_release(), Purpose::classify).size(), 2U);
  scratch.write("d/data/dataset_info.json",
                read_bytes(fixture("datasets/saved/dataset_info.json")));
  EXPECT_THAT(declared_classes({rows}, {}), ElementsAre("pos", "neg", "no idea"));
}

class ArrowSources : public DataSources {
 protected:
  void SetUp() override {
    if (!exists(programs / "lockstep-parquet")) GTEST_SKIP() << "this build has no Apache Arrow";
  }
  static std::vector<Path> sample(const std::string& name) {
    return files_of(expand_data_paths({fixture("datasets") / name}, DataUse::training, {}));
  }

  const Path programs = Path(LOCKSTEP_PROGRAM).parent_path();
  const ScopedVariable path{"PATH", programs};
};

TEST_F(ArrowSources, GiveTheRowsThatTheLibraryLoads) {
  // As text, 2.0 differs from 2.
  for (const auto& rows : from_library.at("rows").items()) {
    EXPECT_EQ(records_in(sample(rows.key())).dump(), rows.value().dump()) << rows.key();
  }
  for (const auto& rows : from_library.at("cached").items()) {
    EXPECT_EQ(records_in(files_of(expand_data_paths({rows.key()}, DataUse::training, {}))),
              rows.value());
  }
  EXPECT_THAT(
      open_records(sample("structs.parquet").at(0), {}, {}, Purpose::predict)->next().value().cells,
      ElementsAre(HasSubstr(R"("name":"f","arguments":{"z":1,"a":2.0})")));
}

TEST_F(ArrowSources, ReadColumnsOfEveryUsualType) {
  const Json wanted = Json::parse(R"([
      {"text": "é", "blob": {"a value of type": "binary"}, "kind": "x", "map": {"b": 1, "a": 2},
       "json": {"b": null, "a": [1]}, "price": 1.5, "nothing": null},
      {"text": "b", "blob": null, "kind": null, "map": {}, "json": "1, \"text\": \"c\"",
       "price": null, "nothing": null}])");
  EXPECT_EQ(records_in(sample("types.parquet")), wanted);
  EXPECT_EQ(records_in(sample("types.arrow")), wanted);
  EXPECT_EQ(records_in(sample("dates.parquet")), Json::parse(R"([
      {"text": "2024-01-31", "day": "2024-01-31"}, {"text": "2024-01-31T09:30:00", "day": null}])"));
}

TEST_F(ArrowSources, RefuseImagesAndStreamsThatAreNotWhole) {
  EXPECT_THAT(refusal([&] { records_in(sample("photos.parquet")); }),
              HasSubstr("photos.parquet row 2: field \"photos\" holds image data"));
  EXPECT_EQ(records_in(sample("photos.parquet"), {.text_field = "text"}).size(), 2U);
  EXPECT_EQ(records_in(sample("photos.parquet"), format_of_first_release()).size(), 2U);
  const std::string whole = read_bytes(sample("saved").at(0));
  for (const std::string& bytes :
       {whole.substr(0, whole.size() - 8), whole.substr(0, whole.size() - 20), whole + whole}) {
    EXPECT_THAT(refusal([&] { records_in({scratch.write("a.arrow", bytes)}); }),
                HasSubstr("a.arrow: cannot read it as Arrow"));
  }
}

TEST_F(ArrowSources, DeclareClassesAndLeaveOutRowsWithNoLabel) {
  EXPECT_THAT(declared_classes(sample("reversed.parquet"), {}),
              ElementsAre("no idea", "neg", "pos"));
  EXPECT_THAT(refusal([&] {
                declared_classes({sample("saved").at(0), sample("reversed.parquet").at(0)}, {});
              }),
              HasSubstr("reversed.parquet as no idea, neg, pos"));
  EXPECT_EQ(records_in(sample("splits"), {}, Purpose::classify, &notes).size(), 3U);
  EXPECT_THAT(notes, ElementsAre(AllOf(HasSubstr("1 rows are left out"), HasSubstr("row 2"))));
  EXPECT_THAT(refusal([&] { records_in(sample("splits:test"), {}, Purpose::classify); }),
              HasSubstr("all others have the label -1"));
}

}  // namespace
}  // namespace lockstep::test
