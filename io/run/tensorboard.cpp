#include "io/run/tensorboard.hpp"

#include <fmt/core.h>
#include <boost/crc.hpp>
#include <protozero/pbf_builder.hpp>
#include <protozero/pbf_message.hpp>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cmath>
#include <cstring>
#include <fstream>

#include "io/run/log_follower.hpp"

namespace lockstep {
namespace {

using Place = TensorBoardLog::Place;

constexpr std::string_view event_file_prefix = "events.out.tfevents.";

// The numbers of the fields in TensorBoard's messages.
namespace proto {
enum class Event : protozero::pbf_tag_type {
  wall_time = 1,
  step = 2,
  file_version = 3,
  summary = 5,
  session_log = 7
};
enum class Summary : protozero::pbf_tag_type { value = 1 };
enum class Value : protozero::pbf_tag_type { tag = 1, simple_value = 2 };
enum class SessionLog : protozero::pbf_tag_type { status = 1 };
constexpr int session_started = 1;
}  // namespace proto

template <class Number>
std::string raw_bytes(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

std::string masked_crc(std::string_view bytes) {
  boost::crc_optimal<32, 0x1edc6f41, 0xffffffff, 0xffffffff, true, true> castagnoli;
  castagnoli.process_bytes(bytes.data(), bytes.size());
  const std::uint32_t crc = castagnoli.checksum();
  return raw_bytes<std::uint32_t>(((crc >> 15) | (crc << 17)) + 0xa282ead8U);
}

std::string event_record(Index step, proto::Event field, const std::string& content) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  std::string event;
  protozero::pbf_builder<proto::Event> fields(event);
  fields.add_double(proto::Event::wall_time, now.count());
  fields.add_int64(proto::Event::step, step);
  fields.add_bytes(field, content);
  const std::string length = raw_bytes<std::uint64_t>(event.size());
  return length + masked_crc(length) + event + masked_crc(event);
}

std::string scalars_record(const LogLine& line, bool is_evaluation) {
  std::string values;
  protozero::pbf_builder<proto::Summary> summary(values);
  for (const auto& [name, number] : line.numbers) {
    protozero::pbf_builder<proto::Value> value(summary, proto::Summary::value);
    value.add_string(proto::Value::tag, curve_name(name, is_evaluation));
    value.add_float(proto::Value::simple_value, static_cast<float>(number));
  }
  return values.empty() ? "" : event_record(line.step, proto::Event::summary, values);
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
std::optional<Place> place_of_scalars(const std::string& bytes) {
  constexpr auto nested = protozero::pbf_wire_type::length_delimited;
  protozero::pbf_message<proto::Event> event(bytes);
  if (!event.next(proto::Event::step, protozero::pbf_wire_type::varint)) return std::nullopt;
  const Index step = event.get_int64();
  if (!event.next(proto::Event::summary, nested)) return std::nullopt;
  protozero::pbf_message<proto::Summary> summary(event.get_view());
  if (!summary.next(proto::Summary::value, nested)) return std::nullopt;
  protozero::pbf_message<proto::Value> value(summary.get_view());
  if (!value.next(proto::Value::tag, nested)) return std::nullopt;
  return Place{step, value.get_string().starts_with(curve_name("", true))};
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
  std::string start;
  protozero::pbf_builder<proto::SessionLog>(start).add_enum(proto::SessionLog::status,
                                                            proto::session_started);
  file_.append(event_record(0, proto::Event::file_version, "brain.Event:2") +
               event_record(end.step + 1, proto::Event::session_log, start));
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
