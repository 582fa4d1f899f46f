#include "io/records/arrow_records.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <system_error>

#include "io/text/text.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

constexpr const char* parquet_program = "lockstep-parquet";

/// "Parquet" or "Arrow", or else empty.
std::string_view arrow_format_of(const Path& path) {
  std::error_code unreadable;
  if (!is_regular_file(path, unreadable)) return "";  // A pipe can be read only once.
  std::string start;
  File::open(path).read_more(8, start);
  if (start.starts_with("PAR1\x15") ||
      (start.starts_with("PAR1") && path.extension() == ".parquet")) {
    return "Parquet";
  }
  const bool is_arrow =
      start == std::string_view("ARROW1\0\0", 8) || start.starts_with("\xff\xff\xff\xff");
  return is_arrow ? "Arrow" : "";
}

std::string find_parquet_program() {
  std::error_code unreadable;
  const Path beside =
      read_symlink(Path("/proc/self/exe"), unreadable).parent_path() / parquet_program;
  return exists(beside, unreadable) ? beside.string() : parquet_program;
}

/// A running `lockstep-parquet`, and the pipe that it writes to.
class ParquetProcess {
 public:
  explicit ParquetProcess(const Path& file) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) throw Error("cannot open a pipe to read Parquet");
    std::string program = find_parquet_program();
    std::string name = file.string();
    const std::array<char*, 3> arguments{program.data(), name.data(), nullptr};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    // A terminal or a scheduler signals the reader too, whose death would look like a bad file. It
    // ends with its pipe instead.
    posix_spawnattr_t deaf;
    posix_spawnattr_init(&deaf);
    sigset_t blocked;
    sigemptyset(&blocked);
    for (const int number : {SIGINT, SIGHUP, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU}) {
      sigaddset(&blocked, number);
    }
    posix_spawnattr_setsigmask(&deaf, &blocked);
    posix_spawnattr_setflags(&deaf, POSIX_SPAWN_SETSIGMASK);
    const int error =
        posix_spawnp(&id_, program.c_str(), &actions, &deaf, arguments.data(), environ);
    posix_spawnattr_destroy(&deaf);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    output_ = ends[0];
    if (error == 0) return;
    close(output_);
    throw InputError(fmt::format(
        "{} is {} data, which needs a build with Apache Arrow: cannot start {}: {}", name,
        arrow_format_of(file), parquet_program, std::generic_category().message(error)));
  }
  ParquetProcess(const ParquetProcess&) = delete;
  ParquetProcess& operator=(const ParquetProcess&) = delete;
  ~ParquetProcess() {
    close(output_);
    kill(id_, SIGKILL);
    waitpid(id_, nullptr, 0);
  }

  Path output() const { return fmt::format("/proc/self/fd/{}", output_); }

 private:
  pid_t id_ = 0;
  int output_ = -1;
};

/// The type of a feature that is not text and that a model could learn from, at any depth.
std::string medium_in(const Json& feature) {
  if (!feature.is_structured()) return "";
  const Json type = field_of(feature, "_type");
  if (type == "Image" || type == "Audio" || type == "Video") return type;
  for (const Json& inner : feature) {
    if (std::string medium = medium_in(inner); !medium.empty()) return medium;
  }
  return "";
}

/// Whether the value has something where its feature has a medium.
bool holds_medium(const Json& value, const Json& feature) {
  if (value.empty() || medium_in(feature).empty()) return false;
  if (value.is_array()) {
    const Json& inner = feature.is_array()            ? feature.front()
                        : feature.contains("feature") ? feature["feature"]
                                                      : feature;
    return std::ranges::any_of(value, [&](const Json& item) { return holds_medium(item, inner); });
  }
  if (!value.is_object() || field_of(feature, "_type").is_string()) return true;
  for (const auto& member : value.items()) {
    if (holds_medium(member.value(), field_of(feature, member.key()))) return true;
  }
  return false;
}

/// See io/parquet/main.cpp for the lines that it reads.
class ArrowRecords : public RecordSource {
 public:
  ArrowRecords(const Path& path, bool refuses_media)
      : file_(std::make_shared<RecordFile>(RecordFile{path, "row"})),
        bytes_(File::open(path).size()),
        process_(path),
        text_(process_.output()) {
    const std::string first = next_line();
    std::size_t digits = 0;
    rows_ = std::stoll(first, &digits);
    if (digits < first.size()) {
      const Json noted =
          in_context(path.string(), [&] { return parse_json(first.substr(digits)); });
      features_ = field_of(field_of(noted, "info"), "features");
    }
    refuses_media_ = refuses_media && !medium_in(features_).empty();
  }

  std::optional<RawRecord> next() override {
    if (read_ >= rows_) return std::nullopt;
    std::string line = next_line();
    ++read_;
    if (refuses_media_) in_context(file_->place(read_), [&] { refuse_media(parse_object(line)); });
    return RawRecord{file_, read_, {std::move(line)}};
  }
  Index position() const override {
    return static_cast<Index>(static_cast<double>(bytes_) * read_ / std::max<Index>(rows_, 1));
  }
  const Json& features() const { return features_; }

 private:
  std::string next_line() {
    const auto line = in_context(file_->path.string(), [&] { return text_.next_line(); });
    if (line && !line->text.starts_with('!')) return std::string(line->text);
    throw InputError(fmt::format(
        "{}: cannot read it as {}: {}", read_ == 0 ? file_->path.string() : file_->place(read_ + 1),
        arrow_format_of(file_->path), line ? line->text.substr(1, 300) : "its reader ended early"));
  }

  void refuse_media(const Json& row) const {
    for (const auto& column : row.items()) {
      const Json feature = field_of(features_, column.key());
      if (!holds_medium(column.value(), feature)) continue;
      throw InputError(fmt::format(
          "field \"{}\" holds {} data, and Lockstep trains only on text; to do without it, name "
          "the fields to read with --columns or --text-field",
          column.key(), in_lower_case(medium_in(feature))));
    }
  }

  std::shared_ptr<const RecordFile> file_;
  Index bytes_;
  Index read_ = 0;
  ParquetProcess process_;
  TextStream text_;
  Index rows_ = 0;
  Json features_;
  bool refuses_media_ = false;
};

}  // namespace

bool is_arrow_file(const Path& path) { return !arrow_format_of(path).empty(); }

std::unique_ptr<RecordSource> arrow_records(const Path& path, const RecordFormat& format) {
  const bool names_fields =
      !format.text_field.empty() || ColumnRoles::for_file(format.columns, path);
  return std::make_unique<ArrowRecords>(path,
                                        !names_fields && !format.encoding.follows_first_release);
}

Json arrow_features(const Path& path) { return ArrowRecords(path, false).features(); }

}  // namespace lockstep
