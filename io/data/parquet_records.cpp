#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <system_error>

#include "io/data/records.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

constexpr const char* parquet_program = "lockstep-parquet";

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
        "{} is a Parquet file, which needs a build with Apache Arrow: cannot start {}: {}", name,
        parquet_program, std::generic_category().message(error)));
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

/// See io/parquet/main.cpp for the lines that it reads.
class ParquetRecords : public RecordSource {
 public:
  explicit ParquetRecords(const Path& path)
      : file_(std::make_shared<RecordFile>(RecordFile{path, "row"})),
        bytes_(File::open(path).size()),
        process_(path),
        text_(process_.output()),
        rows_(std::stoll(next_line())) {}

  std::optional<RawRecord> next() override {
    if (read_ >= rows_) return std::nullopt;
    std::string line = next_line();
    return RawRecord{file_, ++read_, {std::move(line)}};
  }
  Index position() const override {
    return static_cast<Index>(static_cast<double>(bytes_) * read_ / std::max<Index>(rows_, 1));
  }

 private:
  std::string next_line() {
    const auto line = in_context(file_->path.string(), [&] { return text_.next_line(); });
    if (line && !line->text.starts_with('!')) return std::string(line->text);
    throw InputError(fmt::format("{}: cannot read it as Parquet: {}",
                                 read_ == 0 ? file_->path.string() : file_->place(read_ + 1),
                                 line ? line->text.substr(1, 300) : "its reader ended early"));
  }

  std::shared_ptr<const RecordFile> file_;
  Index bytes_;
  Index read_ = 0;
  ParquetProcess process_;
  TextStream text_;
  Index rows_;
};

}  // namespace

std::unique_ptr<RecordSource> parquet_records(const Path& path) {
  return std::make_unique<ParquetRecords>(path);
}

}  // namespace lockstep
