#include "io/run/run_log.hpp"

#include <algorithm>
#include <limits>

#include "io/text/text.hpp"

namespace lockstep {
namespace {

constexpr double not_logged = std::numeric_limits<double>::quiet_NaN();

/// Takes the parser's events, which is several times as fast as building a tree of values.
class LogLineReader final : public Json::json_sax_t {
 public:
  bool null() override { return true; }
  bool boolean(bool value) override { return take(value ? 1 : 0); }
  bool number_integer(std::int64_t value) override { return take(static_cast<double>(value)); }
  bool number_unsigned(std::uint64_t value) override {
    if (name_ != "step" || open_lists_ > 0) return take(static_cast<double>(value));
    line_.step = static_cast<Index>(value);
    has_step_ = value < std::uint64_t{1} << 53;
    return true;
  }
  bool number_float(double value, const std::string& /*text*/) override { return take(value); }
  bool string(std::string& text) override {
    if (name_ == "digest") line_.digest = text;
    return true;
  }
  bool binary(binary_t& /*bytes*/) override { return false; }

  bool start_object(std::size_t /*size*/) override {
    if (!prefixes_.empty()) name_ += '/';
    prefixes_.push_back(name_.size());
    return true;
  }
  bool key(std::string& name) override {
    name_.resize(prefixes_.back());
    name_ += name;
    return name_.size() <= longest_name;
  }
  bool end_object() override {
    prefixes_.pop_back();
    return true;
  }
  bool start_array(std::size_t /*size*/) override { return ++open_lists_ > 0; }
  bool end_array() override { return --open_lists_ >= 0; }
  bool parse_error(std::size_t /*at*/, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    return false;
  }

  std::optional<LogLine> finish() {
    return has_step_ ? std::optional(std::move(line_)) : std::nullopt;
  }

 private:
  static constexpr std::size_t longest_name = 1000;

  bool take(double value) {
    if (open_lists_ == 0) line_.numbers.emplace_back(name_, value);
    return true;
  }

  LogLine line_;
  bool has_step_ = false;
  std::string name_;
  std::vector<std::size_t> prefixes_;  ///< For each open object, where its keys start in `name_`.
  int open_lists_ = 0;
};

/// Calls `visit(line, has_line_end)` for each line that is not blank.
void for_each_log_line(const Path& path, const std::function<void(std::string_view, bool)>& visit) {
  if (!is_present(path)) return;
  const File file = File::open(path);
  const auto offer = [&](std::string_view line, bool has_line_end) {
    if (!trimmed(line).empty()) visit(line, has_line_end);
  };
  std::string text;
  for (std::size_t searched = 0; file.read_more(Index{1} << 20, text); searched = text.size()) {
    std::size_t at = 0;
    for (auto end = text.find('\n', searched); end != std::string::npos;
         end = text.find('\n', at)) {
      offer(std::string_view(text).substr(at, end - at), true);
      at = end + 1;
    }
    text.erase(0, at);
  }
  offer(text, false);
}

}  // namespace

std::optional<LogLine> LogLine::parse(std::string_view text) {
  LogLineReader reader;
  return Json::sax_parse(text, &reader) ? reader.finish() : std::nullopt;
}

StepLog StepLog::read(const Path& file) {
  StepLog log;
  for_each_log_line(file, [&](std::string_view text, bool has_line_end) {
    if (const std::optional<LogLine> line = LogLine::parse(text)) {
      log.add(*line);
    } else if (has_line_end) {
      ++log.broken_lines_;
    }
  });
  return log;
}

void StepLog::add(const LogLine& line) {
  // A column takes memory for every row, also if only one line has its name.
  constexpr std::size_t most_figures = 256;
  const std::size_t row = std::ranges::lower_bound(steps_, line.step) - steps_.begin();
  const auto put = [&](auto& column, const auto& value) {
    column.resize(row);
    column.push_back(value);
  };
  put(steps_, line.step);
  put(digests_, line.digest);
  for (auto& [name, column] : columns_) put(column, not_logged);
  for (const auto& [name, value] : line.numbers) {
    if (const auto found = columns_.find(name); found != columns_.end()) {
      found->second[row] = value;
    } else if (columns_.size() < most_figures) {
      columns_.try_emplace(name, row, not_logged).first->second.push_back(value);
    }
  }
}

std::optional<std::size_t> StepLog::row_of(Index step) const {
  const auto found = std::ranges::lower_bound(steps_, step);
  if (found == steps_.end() || *found != step) return std::nullopt;
  return found - steps_.begin();
}

std::optional<std::string> StepLog::digest(Index step) const {
  const std::optional<std::size_t> row = row_of(step);
  if (!row || digests_[*row].empty()) return std::nullopt;
  return digests_[*row];
}

double StepLog::number(Index step, std::string_view name) const {
  const std::optional<std::size_t> row = row_of(step);
  const std::span<const double> values = column(name);
  return row && !values.empty() ? values[*row] : not_logged;
}

std::span<const double> StepLog::column(std::string_view name) const {
  const auto found = columns_.find(name);
  return found == columns_.end() ? std::span<const double>() : found->second;
}

std::vector<Json> read_log_objects(const Path& file) {
  std::vector<Json> objects;
  for_each_log_line(file, [&](std::string_view text, bool /*has_line_end*/) {
    try {
      objects.push_back(parse_object(text));
    } catch (const InputError&) {
      // A kill has torn it, or it is still being written.
    }
  });
  return objects;
}

}  // namespace lockstep
