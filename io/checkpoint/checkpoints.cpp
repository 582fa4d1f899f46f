#include "io/checkpoint/checkpoints.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

namespace lockstep {
namespace {

constexpr std::string_view complete_prefix = "step-";
constexpr std::string_view partial_prefix = "partial-";

std::string name_of_step(Index step) { return fmt::format("{}{:08}", complete_prefix, step); }

std::optional<Index> step_named(const std::string& name) {
  if (!name.starts_with(complete_prefix)) return std::nullopt;
  Index step = 0;
  std::from_chars(name.data() + complete_prefix.size(), name.data() + name.size(), step);
  return step > 0 && name_of_step(step) == name ? std::optional(step) : std::nullopt;
}

}  // namespace

Path Checkpoints::find(const Path& path) {
  std::error_code unreadable;
  if (is_directory(path, unreadable)) {
    if (is_present(path / manifest_name) || is_present(path / "shard-00000.h5")) return path;
    Checkpoints all(path);
    if (!is_present(all.folder_)) all.folder_ = path;
    if (const std::vector<Index> steps = all.steps(); !steps.empty()) return all.of_step(steps[0]);
  }
  throw InputError(
      fmt::format("{}: expected the folder of a checkpoint or of a run that has one, "
                  "found {}",
                  path.string(), is_present(path) ? "neither" : "nothing"));
}

std::vector<std::string> Checkpoints::names() const {
  std::error_code error;
  const std::filesystem::directory_iterator entries(folder_, error);
  if (error && error != std::errc::no_such_file_or_directory) {
    throw InputError(fmt::format("cannot read {}: {}", folder_.string(), error.message()));
  }
  std::vector<std::string> all;
  for (const auto& entry : entries) all.push_back(entry.path().filename());
  return all;
}

std::vector<Index> Checkpoints::steps() const {
  std::vector<Index> all;
  for (const std::string& name : names()) {
    if (const std::optional<Index> step = step_named(name)) all.push_back(*step);
  }
  std::ranges::sort(all, std::greater());
  return all;
}

Path Checkpoints::of_step(Index step) const { return folder_ / name_of_step(step); }

std::optional<Manifest> Checkpoints::newest_manifest() const {
  for (const Index step : steps()) {
    try {
      return Manifest::read(of_step(step));
    } catch (const Damage&) {
      // A resume names it.
    }
  }
  return std::nullopt;
}

Path Checkpoints::partial(Index step, const std::string& job) const {
  return folder_ / fmt::format("{}{:08}-{}", partial_prefix, step, job);
}

void Checkpoints::publish(const Path& partial, const Manifest& manifest) const {
  for (const StoredShard& shard : manifest.shards) {
    if (is_present(partial / shard.file)) continue;
    throw Error(
        fmt::format("{} was written, but rank 0 does not see it; --out must be on a file "
                    "system that all nodes share",
                    (partial / shard.file).string()));
  }
  write_new_file(partial / manifest_name, manifest.to_text());
  try {
    Manifest::read(partial);
  } catch (const Damage& problem) {  // Or --keep would delete good checkpoints for this one.
    throw Error(fmt::format("it could not be resumed: {}", problem.what()));
  }
  rename_durably(partial, of_step(manifest.progress.step));
}

std::vector<Index> Checkpoints::deletable_steps() const {
  std::vector<Index> all = steps();
  std::erase_if(all, [&](Index step) { return protected_.contains(step); });
  return all;
}

void Checkpoints::keep_newest(Index count, Index spared) const {
  const std::vector<Index> all = steps();
  for (Index older = count; older < std::ssize(all); ++older) {
    if (all[older] == spared || protected_.contains(all[older])) continue;
    const Path doomed = unused_name(partial(all[older], "deleted"));
    rename_durably(of_step(all[older]), doomed);
    // On NFS this fails while someone reads the files, which is no reason to end a run.
    std::error_code left_for_the_next_job;
    remove_all(doomed, left_for_the_next_job);
  }
}

Path Checkpoints::set_aside(Index step) const {
  Path kept = unused_name(folder_ / ("damaged-" + name_of_step(step)));
  rename_durably(of_step(step), kept);
  return kept;
}

void Checkpoints::remove_partials() const {
  for (const std::string& name : names()) {
    std::error_code left_for_the_next_job;
    if (name.starts_with(partial_prefix)) remove_all(folder_ / name, left_for_the_next_job);
  }
}

Index Checkpoints::bytes_of_partials() const {
  Index bytes = 0;
  for (const std::string& name : names()) {
    if (!name.starts_with(partial_prefix)) continue;
    std::error_code gone;
    for (const auto& entry : std::filesystem::directory_iterator(folder_ / name, gone)) {
      const std::uintmax_t size = entry.file_size(gone);
      if (!gone) bytes += static_cast<Index>(size);
    }
  }
  return bytes;
}

}  // namespace lockstep
