#include "io/run/tensorboard.hpp"

#include <fmt/core.h>
#include <boost/crc.hpp>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cmath>
#include <cstring>
#include <fstream>

namespace lockstep {
namespace {

using Place = TensorBoardLog::Place;

constexpr std::string_view event_file_prefix = "events.out.tfevents.";
constexpr std::string_view evaluation_tag = "eval/";

// Protocol Buffers put a key before each field: its number times 8, plus its wire type.
namespace wire {
constexpr char wall_time = 1 * 8 + 1, step = 2 * 8, file_version = 3 * 8 + 2;  // Of an Event,
constexpr char summary = 5 * 8 + 2, session_log = 7 * 8 + 2;
constexpr char value = 1 * 8 + 2;                          // a Summary,
constexpr char tag = 1 * 8 + 2, simple_value = 2 * 8 + 5;  // one of its values,
constexpr char status = 1 * 8, started = 1;                // and a SessionLog.
}  // namespace wire

template <class Number>
std::string raw_bytes(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

std::string varint(std::uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  return bytes + static_cast<char>(number);
}

std::string sized_field(char key, const std::string& bytes) {
  return key + varint(bytes.size()) + bytes;
}

std::string masked_crc(std::string_view bytes) {
  boost::crc_optimal<32, 0x1edc6f41, 0xffffffff, 0xffffffff, true, true> castagnoli;
  castagnoli.process_bytes(bytes.data(), bytes.size());
  const std::uint32_t crc = castagnoli.checksum();
  return raw_bytes<std::uint32_t>(((crc >> 15) | (crc << 17)) + 0xa282ead8U);
}

std::string event_record(Index step, char key, const std::string& content) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  const std::string event = wire::wall_time + raw_bytes(now.count()) + wire::step + varint(step) +
                            sized_field(key, content);
  const std::string length = raw_bytes<std::uint64_t>(event.size());
  return length + masked_crc(length) + event + masked_crc(event);
}

std::string scalars_record(const LogLine& line, bool is_evaluation) {
  std::string values;
  for (const auto& [name, number] : line.numbers) {
    std::string tag = name.find('/') == std::string::npos ? "train/" : "";
    if (is_evaluation) tag = evaluation_tag;
    values += sized_field(wire::value, sized_field(wire::tag, tag + name) + wire::simple_value +
                                           raw_bytes(static_cast<float>(number)));
  }
  return values.empty() ? "" : event_record(line.step, wire::summary, values);
}

/// Nothing at the file's end, or where it is torn.
std::optional<std::string> next_event(std::istream& file) {
  constexpr std::uint64_t longest = 1 << 24;
  const auto read_checked = [&](std::size_t size) {
    std::string bytes(size, 0);
    std::string crc(sizeof(std::uint32_t), 0);
    file.read(bytes.data(), std::ssize(bytes)).read(crc.data(), std::ssize(crc));
    return file && crc == masked_crc(bytes) ? std::optional(bytes) : std::nullopt;
  };
  std::uint64_t size = 0;
  const std::optional<std::string> length = read_checked(sizeof size);
  if (!length) return std::nullopt;
  std::memcpy(&size, length->data(), sizeof size);
  return size <= longest ? read_checked(size) : std::nullopt;
}

/// Nothing unless `scalars_record` made the event.
std::optional<Place> place_of_scalars(std::string_view event) {
  event.remove_prefix(std::min(event.size(), 1 + sizeof(double)));
  const auto number_after = [&](char key) {
    if (!event.starts_with(key)) return Index{-1};
    std::uint64_t number = 0;
    std::size_t at = 1;
    for (bool goes_on = true; goes_on && at < std::min<std::size_t>(event.size(), 10); ++at) {
      number |= std::uint64_t{event[at] & 0x7fU} << (7 * (at - 1));
      goes_on = (event[at] & 0x80) != 0;
    }
    event.remove_prefix(at);
    return static_cast<Index>(number);
  };
  const Index step = number_after(wire::step);
  for (const char key : {wire::summary, wire::value, wire::tag}) {
    if (number_after(key) < 0) return std::nullopt;
  }
  return Place{step, event.starts_with(evaluation_tag)};
}

// TensorBoard reads files in the order of their names, which the clocks of two nodes could upset.
std::string event_file_name(int job) {
  return fmt::format("{}{:06}.lockstep", event_file_prefix, job);
}

std::vector<int> jobs_with_event_files(const Path& folder) {
  std::vector<int> jobs;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(event_file_prefix)) continue;
    int job = 0;
    std::from_chars(name.data() + event_file_prefix.size(), name.data() + name.size(), job);
    if (name == event_file_name(job)) jobs.push_back(job);
  }
  std::ranges::sort(jobs);
  return jobs;
}

}  // namespace

TensorBoardLog::TensorBoardLog(const Path& folder, Place end)
    : end_(end), file_(cut_and_create(folder)) {
  // The start makes a TensorBoard that is running forget the steps that were cut.
  file_.append(event_record(0, wire::file_version, "brain.Event:2") +
               event_record(end.step + 1, wire::session_log, {wire::status, wire::started}));
}

File TensorBoardLog::cut_and_create(const Path& folder) {
  make_folder(folder);
  const std::vector<int> jobs = jobs_with_event_files(folder);
  for (const int job : jobs) {
    const Path path = folder / event_file_name(job);
    std::ifstream events(path, std::ios::binary);
    if (!events.is_open()) throw Error("cannot read " + path.string());
    Index kept_bytes = 0;
    while (const std::optional<std::string> event = next_event(events)) {
      const std::optional<Place> place = place_of_scalars(*event);
      if (!place) continue;
      if (*place > end_) break;
      kept_ = *place;
      kept_bytes = events.tellg();
    }
    // Even an empty one stays: a TensorBoard that is reading a file never gets past its removal.
    File::update(path).resize(kept_bytes);
  }
  return File::create(folder / event_file_name(jobs.empty() ? 1 : jobs.back() + 1));
}

void TensorBoardLog::catch_up(const Path& metrics, const Path& evaluations) const {
  if (kept_ == end_) return;
  const std::array logs{StepLog::read(metrics), StepLog::read(evaluations)};
  std::vector<Place> missing;
  for (const bool is_evaluation : {false, true}) {
    for (const Index step : logs[is_evaluation].steps()) {
      if (Place{step, is_evaluation} > kept_) missing.push_back({step, is_evaluation});
    }
  }
  std::ranges::sort(missing);
  for (const Place& place : missing) {
    const StepLog& log = logs[place.is_evaluation];
    const std::size_t row = log.row_of(place.step).value();
    LogLine line{place.step, "", {}};
    for (const auto& [name, column] : log.columns()) {
      if (!std::isnan(column[row])) line.numbers.emplace_back(name, column[row]);
    }
    file_.append(scalars_record(line, place.is_evaluation));
  }
}

void TensorBoardLog::write(std::string_view line, bool is_evaluation) const {
  if (const std::optional<LogLine> numbers = LogLine::parse(line)) {
    file_.append(scalars_record(*numbers, is_evaluation));
  }
}

}  // namespace lockstep
