#include <fmt/core.h>

#include <algorithm>

#include "io/records/records.hpp"
#include "io/text/text.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

class TextRecords : public RecordSource {
 public:
  TextRecords(TextStream text, TextUnit unit)
      : text_(std::move(text)),
        file_(std::make_shared<RecordFile>(RecordFile{text_.path(), "line", {"text"}})),
        unit_(unit) {}

  std::optional<RawRecord> next() override {
    std::optional<RawRecord> record = unit_ == TextUnit::file        ? rest_of_file()
                                      : unit_ == TextUnit::paragraph ? next_paragraph()
                                                                     : next_line();
    if (!record) return record;
    const std::string& text = record.value().cells.front();
    const Index line = record.value().number;
    require_utf8(text, text_.path(), line);
    if (const std::size_t zero = text.find('\0'); zero != std::string::npos) {
      const Index lines = std::ranges::count(std::string_view(text).substr(0, zero), '\n');
      throw InputError(file_->place(line + lines) + ": expected text, found a zero byte");
    }
    return record;
  }
  Index position() const override { return text_.position(); }

 private:
  std::optional<RawRecord> next_line() {
    const auto line = text_.next_line();
    if (!line) return std::nullopt;
    return RawRecord{file_, line->number, {std::string(line->text)}};
  }

  std::optional<RawRecord> next_paragraph() {
    std::optional<RawRecord> paragraph = ahead_ ? std::move(ahead_) : next_line();
    if (!paragraph) return paragraph;
    std::string& text = paragraph.value().cells.front();
    for (Index line = paragraph.value().number + 1;; ++line) {
      ahead_ = next_line();
      if (!ahead_ || ahead_.value().number != line) return paragraph;
      text.append("\n").append(ahead_.value().cells.front());
      if (text.size() > longest_record)
        refuse_length(paragraph.value().number, "paragraph", "line");
    }
  }

  std::optional<RawRecord> rest_of_file() {
    const std::string_view text = text_.peek(longest_record + 1);
    if (text.size() > longest_record) refuse_length(1, "file", "paragraph or line");
    if (trimmed(text).empty()) return std::nullopt;
    RawRecord document{file_, 1, {std::string(text)}};
    text_.skip(text.size());
    return document;
  }

  [[noreturn]] void refuse_length(Index line, const char* unit, const char* smaller) const {
    throw InputError(fmt::format("{}: the {} is over {} MiB long; cut it with --text-unit {}",
                                 file_->place(line), unit, longest_record >> 20, smaller));
  }

  TextStream text_;
  std::shared_ptr<const RecordFile> file_;
  TextUnit unit_;
  std::optional<RawRecord> ahead_;  ///< The first line of the next paragraph.
};

}  // namespace

std::unique_ptr<RecordSource> text_records(TextStream text, TextUnit unit) {
  return std::make_unique<TextRecords>(std::move(text), unit);
}

}  // namespace lockstep
