#include <fmt/core.h>

#include "io/records/records.hpp"
#include "io/text/text.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

/// Finds where each object ends. Whether it is valid is for its parser to say.
class JsonRecords : public RecordSource {
 public:
  explicit JsonRecords(TextStream text)
      : text_(std::move(text)), file_(std::make_shared<RecordFile>(RecordFile{text_.path()})) {
    const std::optional<char> first = next_symbol();
    const std::string_view start = text_.peek(64);
    has_one_per_line_ = first != '[' && trimmed(start.substr(0, start.find('\n'))) != "{";
  }

  std::optional<RawRecord> next() override {
    if (has_one_per_line_) return next_line();
    if (!find_object()) return std::nullopt;
    const std::string_view object = whole_object();
    RawRecord record{file_, text_.line(), {std::string(object)}};
    text_.skip(object.size());
    return record;
  }
  Index position() const override { return text_.position(); }

 private:
  std::optional<RawRecord> next_line() {
    const auto line = text_.next_line();
    if (!line) return std::nullopt;
    if (!trimmed(line->text).starts_with('{')) {
      throw InputError(fmt::format("{}: expected one JSON object on each line, found: {}",
                                   file_->place(line->number),
                                   printable(line->text.substr(0, 60))));
    }
    return RawRecord{file_, line->number, {std::string(line->text)}};
  }

  std::optional<char> next_symbol() {
    for (std::string_view ahead; !(ahead = text_.peek(byte_order_mark.size())).empty();) {
      const std::size_t blank = ahead.starts_with(byte_order_mark)
                                    ? byte_order_mark.size()
                                    : ahead.find_first_not_of(" \t\n");
      if (blank == 0) return ahead.front();
      text_.skip(blank);
    }
    return std::nullopt;
  }

  bool take(char symbol) {
    if (next_symbol() != symbol) return false;
    text_.skip(1);
    return true;
  }

  [[noreturn]] void expected(const char* what) {
    const std::string_view ahead = text_.peek(40).substr(0, 40);
    text_.refuse(fmt::format(
        "broken JSON: expected {}, found {}", what,
        ahead.empty() ? "the end of the file" : printable(ahead.substr(0, ahead.find('\n')))));
  }

  bool find_object() {
    if (is_in_array_ && !take(',')) {
      if (!take(']')) expected("a comma or ] after a record");
      is_in_array_ = false;
    }
    while (!is_in_array_ && take('[')) is_in_array_ = !take(']');
    if (!is_in_array_ && !next_symbol()) return false;
    if (next_symbol() != '{') expected("a record in braces");
    return true;
  }

  std::string_view whole_object() {
    std::string_view ahead;
    Index depth = 0;
    bool is_in_string = false;
    bool is_escaped = false;
    for (std::size_t at = 0;; ++at) {
      if (at == ahead.size()) ahead = text_.peek_beyond(at);
      if (at == ahead.size()) return ahead;
      const char symbol = ahead[at];
      if (is_in_string) {
        if (symbol == '\n') return ahead.substr(0, at + 1);
        is_in_string = is_escaped || symbol != '"';
        is_escaped = !is_escaped && symbol == '\\';
      } else if (symbol == '"') {
        is_in_string = true;
      } else if (symbol == '{') {
        ++depth;
      } else if (symbol == '}' && --depth == 0) {
        return ahead.substr(0, at + 1);
      }
    }
  }

  TextStream text_;
  std::shared_ptr<const RecordFile> file_;
  bool has_one_per_line_ = false;
  bool is_in_array_ = false;
};

}  // namespace

std::unique_ptr<RecordSource> json_records(TextStream text) {
  return std::make_unique<JsonRecords>(std::move(text));
}

}  // namespace lockstep
