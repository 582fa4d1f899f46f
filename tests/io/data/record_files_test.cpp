// The same records in every format, and as people save them.
#include <fmt/core.h>

#include <random>

#include "io/records/records.hpp"
#include "tests/io/data/data_files.hpp"
#include "tests/io/system/packed.hpp"

namespace lockstep::test {
namespace {

using Table = std::vector<Words>;

std::string with_each(const std::string& text, char old, const std::string& replacement) {
  std::string result;
  for (const char letter : text) result += letter == old ? replacement : std::string(1, letter);
  return result;
}

std::string as_table(const Table& rows, char separator, bool quotes_all) {
  std::string text;
  for (const Words& row : rows) {
    for (const std::string& cell : row) {
      const bool is_plain =
          cell.find_first_of(std::string("\"\n") + separator) == std::string::npos;
      text += is_plain && !quotes_all ? cell : '"' + with_each(cell, '"', "\"\"") + '"';
      text += &cell == &row.back() ? '\n' : separator;
    }
  }
  return text;
}

Table rows_in(const std::string& name, const std::string& contents, TsvQuotes quotes = {}) {
  const Scratch scratch;
  const auto source = open_records(
      scratch.write(name, contents),
      [](const Words& names) { return RecordShape::fits(names, {}, Purpose::predict); },
      {.tsv_quotes = quotes}, Purpose::predict);
  Table rows;
  while (const std::optional<RawRecord> record = source->next()) {
    const Json fields = record->parse();
    rows.push_back({fields.at("prompt"), fields.at("response")});
  }
  return rows;
}

Table drawn_rows(std::mt19937& random) {
  const Words pieces{"a",  "word", " ", "\"", ",", ";",      "\t",
                     "\n", "\\",   "{", "}",  "]", "\u4e2d", "\U0001f600"};
  Table rows(1 + random() % 6, Words(2));
  for (Words& row : rows) {
    for (std::string& cell : row) {
      // Now and then a cell spans several reads.
      for (auto count = random() % 100 == 0 ? 50'000 : random() % 8; count > 0; --count) {
        cell += pieces[random() % pieces.size()];
      }
      cell.insert(random() % 2 * cell.size(), "x");
    }
  }
  return rows;
}

TEST(RecordFiles, HoldAnyTextInEveryFormatEncodingAndCompression) {
  for (unsigned seed = 0; seed < 120; ++seed) {
    std::mt19937 random(seed);
    const Table rows = drawn_rows(random);
    Table table = rows;
    table.insert(table.begin(), {"prompt", "response"});
    Json array;
    std::string lines;
    std::string indented;
    for (const Words& row : rows) {
      array.push_back({{"prompt", row[0]}, {"response", row[1]}});
      lines += array.back().dump(-1, ' ', random() % 2 == 0) + "\n";
      indented += array.back().dump(2) + "\n";
    }
    const bool quotes_all = random() % 2 == 0;
    auto [name, text] = std::vector<std::pair<std::string, std::string>>{
        {"a.jsonl", lines},
        {"a.json", array.dump(1) + "\n"},
        {"a", array.dump() + "\n"},
        {"a.json", indented},
        {"a.csv", as_table(table, ',', quotes_all)},
        {"A.CSV", as_table(table, ';', quotes_all)},
        {"a.tsv", as_table(table, '\t', quotes_all)},
        {"a.csv", as_table(table, '\t', quotes_all)}}[seed % 8];
    if (random() % 2 == 0) text.pop_back();
    text = with_each(text, '\n', Words{"\n", "\r\n", "\r"}[random() % 3]);
    const std::string marked = "\xef\xbb\xbf" + text;
    text =
        Words{text, marked, in_utf16(text, "\xff\xfe"), in_utf16(text, "\xfe\xff")}[random() % 4];
    if (const auto packing = random() % 3; packing > 0) {
      const auto pack = packing == 1 ? gzipped : in_zstd;
      const std::size_t cut = random() % text.size();
      text = pack(text.substr(0, cut)) + pack(text.substr(cut));
      name += packing == 1 ? ".gz" : ".zst";
    }
    EXPECT_EQ(rows_in(name, text, TsvQuotes::as_in_csv), rows) << "seed " << seed;
  }
}

TEST(RecordFiles, GiveTheTokensOfTheCleanFile) {
  const Dataset clean = read_data(R"({"prompt": "a b", "response": "c"}
                                     {"prompt": "d", "response": "e"})");
  for (const auto& [name, text] : std::vector<std::pair<std::string, std::string>>{
           {"a.csv", "Prompt , RESPONSE\n\na b,c\n,\n  \nd,e\n,\n"},
           {"a.csv", "Exported rows,,\n,,\nid,prompt,response\n1,a b,c\n2,d,e"},
           {"a.csv", "id, prompt, response\n1, a b, c\nid, prompt, response\n2,d, \"e\"\n"},
           {"a.jsonl", R"({"messages": [{"role": " User ", "content": "a b"}, )"
                       R"({"role": "GPT", "content": "c"}]})"
                       "\n"
                       R"({"prompt": "d", "response": "e"})"},
           {"a.csv", "sep=|\nprompt|response\na b|c\nd|e\n"},
           {"a.csv", ",prompt,response,\n0,a b,c,\n1,d,e\n"},
           {"a.csv", "prompt,response\na b,c\n\xef\xbb\xbfprompt,response\nd, \"e\"\n"},
           {"a.txt", "prompt\tresponse\na b\tc\nd\te\n"},
           {"a.json",
            R"([{"Prompt": "a b", "Response": "c"}] [] [{"prompt": "d", "response": "e"}])"}}) {
    EXPECT_EQ(read_file(name, text).fingerprint(), clean.fingerprint()) << text;
  }
  EXPECT_EQ(read_file("a.txt", "[1] a, \"b\"\r\n\r\ntext").fingerprint(),
            read_data("{\"text\": \"[1] a, \\\"b\\\"\"}\n{\"text\": \"text\"}").fingerprint());
}

TEST(RecordFiles, KeepTheSpacesThatTheHeaderDoesNotHave) {
  const Table kept{{" a", " b"}};
  EXPECT_EQ(rows_in("a.csv", "prompt,response\n a, b\n"), kept);
  EXPECT_EQ(rows_in("a.csv", "prompt, response\n a,  b\n a, \" b\"\n"), (Table{kept[0], kept[0]}));
}

TEST(RecordFiles, TellBareQuotesInTsvFromQuotedCells) {
  const std::string header = "prompt\tresponse\n";
  EXPECT_EQ(rows_in("a.tsv", header + "\"Go\"\t\"No,\" he said\n\"open\tb\nc\"\td\n"),
            (Table{{"\"Go\"", "\"No,\" he said"}, {"\"open", "b"}, {"c\"", "d"}}));
  EXPECT_EQ(rows_in("a.tsv", header + "a\tb\n\"say \"\"hi\"\"\"\tc\n"),
            (Table{{"a", "b"}, {"say \"hi\"", "c"}}));
  EXPECT_EQ(rows_in("a.tsv", header + "\"two\nlines\"\tc\n"), (Table{{"two\nlines", "c"}}));
  // Read as CSV, the second would lose a row.
  for (const std::string rows : {"\"Go\"\tb\n", "\"a\tb\nc\"\td\n"}) {
    EXPECT_THAT(refusal([&] { rows_in("a.tsv", header + rows); }),
                AllOf(HasSubstr("a.tsv line 2"), HasSubstr("--tsv-quotes")));
    EXPECT_EQ(rows_in("a.tsv", header + rows, TsvQuotes::text).at(0).at(0).at(0), '"');
  }
}

TEST(RecordFiles, NameThePlaceAndCauseOfAFault) {
  const std::string good = R"({"text": "a"})";
  const std::string without_comma = "[\n" + good + "\n" + good + "]";
  const std::string packed = gzipped(good + "\n");
  for (const Words& fault : Table{
           {"a.csv", "text,id\n\"a\nb\",1\nc,2,3\n", "line 4: expected 2 cells"},
           {"a.csv", "text,id\na\n", "line 2: expected 2 cells like the header, found 1"},
           {"a.csv", "text,id\na,1\n\"b,2\nc,3\n",
            "line 3: a quote that opens a cell is never closed"},
           {"a.csv", "text,id\n\"a\"b,1\n", "line 2: a quoted cell goes on"},
           {"a.csv", "text,id\n,1\n", "line 2: field \"text\": expected a string"},
           {"a.csv", "text,id\n\"a\ncaf\xe9\",1\n", "line 3: expected UTF-8 text, found 0xE9"},
           {"a.csv", "Title\nbody;id\na;1\n", R"(found the fields: "body", "id")"},
           {"a.csv", "body,id\ntext,1\nb,2\n", R"(found the fields: "body", "id")"},
           {"a.csv", "text,text\na,b\n", "\"text\" twice"},
           {"a.csv", "Text,TEXT\na,b\n", "one spelling"},
           {"a.csv", "text\n" + std::string(20'000, ','), "line 2: the row has over 10000 cells"},
           {"a.json", without_comma, "line 3: broken JSON: expected a comma"},
           {"a.json", "[\n" + good + ",\n]", "line 3: broken JSON: expected a record"},
           {"a.json", "[\n" + good + "\n", "found the end of the file"},
           {"a.json", "[\n{\n\"text\": \"a\n},\n" + good + "]", "line 2: broken JSON"},
           {"a.json", "[\n{\n\"text\": a\n}]", "at line 3, column"},
           {"a.json", "[\n{\n\"text\": \"\xff\"}]", "line 3: expected UTF-8"},
           {"a.json", "[" + good + ",\nnull]",
            "line 2: broken JSON: expected a record in braces, found null"},
           {"a.txt", in_utf16("a\nb", "\xff\xfe") + "\x01\xd8xy", "line 2: expected UTF-16"},
           {"a.txt", in_utf16("a\nb", "\xff\xfe") + "c", "line 2: expected UTF-16"},
           {"a.txt", in_utf16("a\nb", ""), "UTF-16 with its byte-order mark"},
           {"a.csv", in_utf16("text\nb", "\xfe\xff").substr(2), "UTF-16 with its byte-order mark"},
           {"utf32.txt", std::string("\xff\xfe\0\0a\0\0\0", 8), "expected UTF-8, or UTF-16"},
           {"utf32.txt", std::string("\0\0\xfe\xff\0\0\0a", 8), "expected UTF-8, or UTF-16"},
           {"a.txt", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
           {"a.gz", packed.substr(0, packed.size() - 3), "is cut off"},
           {"a.gz", packed + "junk", "damaged"},
           {"a.zst", in_zstd(good).substr(0, 12), "is cut off"},
           {"a.xlsx", "PK\3\4", "save it as CSV"},
           {"README", "# Data\n", "a name that ends in .txt"}}) {
    EXPECT_THAT(refusal([&] { read_file(fault[0], fault[1]); }),
                AllOf(HasSubstr(fault[0]), HasSubstr(fault[2])));
  }
}

TEST(RecordFiles, ReportTheFirstFaultOnAnyNumberOfThreads) {
  std::string lines;
  for (int line = 1; line < 30'000; ++line) {
    lines += fmt::format("{{\"input_ids\": [1, {}]}}\n", line < 20'000 ? 2 : 999);
  }
  EXPECT_THAT(refusal([&] { read_data(lines + "[]"); }), HasSubstr("line 20000: token id 999"));
}

}  // namespace
}  // namespace lockstep::test
