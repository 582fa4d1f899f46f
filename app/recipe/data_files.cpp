// The rules that turn the names after --data and --eval-data into files. Where two options exclude
// each other, the one on the command line wins over the one in a config file.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "app/recipe/data_recipe.hpp"
#include "app/recipe/generation_recipe.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

using DataEntries = std::vector<DataEntry>;

/// Files by what they are, whichever path or link leads to them.
class FileSet {
 public:
  explicit FileSet(const std::vector<Path>& paths) {
    for (const Path& path : paths) {
      if (const std::optional<Inode> inode = inode_of(path)) inodes_.insert(*inode);
    }
  }

  bool contains(const Path& path) const {
    const std::optional<Inode> inode = inode_of(path);
    return inode && inodes_.contains(*inode);
  }

 private:
  using Inode = std::pair<dev_t, ino_t>;

  static std::optional<Inode> inode_of(const Path& path) {
    struct stat status {};
    if (stat(path.c_str(), &status) != 0) return std::nullopt;
    return Inode{status.st_dev, status.st_ino};
  }

  std::set<Inode> inodes_;
};

std::string first_of_names(const std::vector<std::string>& names) {
  constexpr std::size_t most = 4;
  if (names.size() <= most) return fmt::to_string(fmt::join(names, ", "));
  return fmt::format("{} and {} more", fmt::join(std::span(names).first(most), ", "),
                     names.size() - most);
}

/// Megatron names a file by its prefix.
bool names_one_file(const DataEntry& entry) {
  std::error_code unreadable;
  return is_regular_file(Path(entry.name), unreadable) ||
         is_regular_file(Path(entry.name + ".idx"), unreadable);
}

/// The same from any working directory. The name of a data set in the cache is that already.
std::string lasting_name_of(const DataEntry& entry) {
  if (Path(entry.name).is_absolute() || entry.files.front().is_absolute()) return entry.name;
  const bool is_pattern =
      entry.name.find_first_of("*?[") != std::string::npos && !is_present(entry.name);
  std::string folder;
  for (const char letter : std::filesystem::current_path().string()) {
    if (is_pattern && std::string_view("*?[\\").find(letter) != std::string_view::npos) {
      folder += '\\';
    }
    folder += letter;
  }
  return Path(folder) / entry.name;
}

class FileRules {
 public:
  FileRules(const Options& options, DataRecipe& recipe) : options_(options), recipe_(recipe) {}

  void settle(Command command) {
    if (command == Command::generate && options_.read<GenerationRecipe>({"chat"}).chats) {
      recipe_.data.clear();
    } else if (!recipe_.trains && has_training_data()) {
      if (!options_.has("prompt")) return take_held_out_data();
      recipe_.data.clear();
    } else if (recipe_.data.empty() && command != Command::plan && command != Command::generate) {
      throw InputError("--data is required");
    }
    if (recipe_.trains) return take_training_data();
    recipe_.data = files_of(expand("data", recipe_.data, DataUse::evaluation));
    recipe_.data_weights.clear();
    recipe_.eval_data.clear();
    recipe_.eval_fraction = 0;
  }

 private:
  /// Whether `data` comes from a config file that is a recipe to train by.
  bool has_training_data() const {
    const auto is_in_file = [&](const char* name) {
      return options_.has(name) && !options_.on_command_line(name);
    };
    return is_in_file("data") && std::ranges::any_of(std::array{"eval-data", "eval-fraction",
                                                                "steps", "epochs", "lr", "out"},
                                                     is_in_file);
  }

  bool keeps_files_apart() const { return !recipe_.format.encoding.follows_first_release; }

  void take_training_data() {
    DataEntries train = expand("data", recipe_.data, DataUse::training);
    weigh(train);
    const DataEntries eval = expand_evaluation();
    if (keeps_files_apart()) take_out_of_training(eval, train);
    recipe_.data = files_of(train);
    recipe_.eval_data = files_of(eval);
    if (recipe_.data_weights.empty()) return;
    for (DataEntry& entry : train) entry.name = lasting_name_of(entry);
    recipe_.sources = std::move(train);
    for (const DataEntry& entry : eval) recipe_.eval_names.push_back(lasting_name_of(entry));
  }

  void take_held_out_data() {
    choose_evaluation();
    if (recipe_.eval_fraction > 0) return take_training_data();
    if (recipe_.eval_data.empty()) {
      throw InputError(fmt::format(
          "{} is a recipe to train by, and holds no data out; name the rows with --data",
          options_.text("config")));
    }
    recipe_.data = files_of(expand_evaluation());
    recipe_.eval_data.clear();
    recipe_.data_weights.clear();
  }

  /// Only the entries that have files.
  DataEntries expand(const std::string& option, const std::vector<Path>& paths, DataUse use) {
    if (paths.empty()) return {};
    const std::vector<std::string> names(paths.begin(), paths.end());
    DataEntries entries =
        in_context("--" + option, [&] { return expand_data_paths(names, use, recipe_.format); });
    for (const DataEntry& entry : entries) {
      recipe_.file_notes.insert(recipe_.file_notes.end(), entry.notes.begin(), entry.notes.end());
    }
    std::erase_if(entries, [](const DataEntry& entry) { return entry.files.empty(); });
    return entries;
  }

  void choose_evaluation() {
    if (recipe_.eval_data.empty() || recipe_.eval_fraction == 0) return;
    if (options_.on_command_line("eval-data") == options_.on_command_line("eval-fraction"))
      throw InputError("give either --eval-data or --eval-fraction, not both");
    if (options_.on_command_line("eval-fraction")) return recipe_.eval_data.clear();
    recipe_.eval_fraction = 0;
  }

  /// A folder or pattern to evaluate on does not mean a file that --data names, if it has others.
  DataEntries expand_evaluation() {
    choose_evaluation();
    DataEntries eval = expand("eval-data", recipe_.eval_data, DataUse::evaluation);
    if (eval.empty() || !keeps_files_apart()) return eval;
    const FileSet named(recipe_.data);
    for (DataEntry& entry : eval) {
      const auto is_named = [&](const Path& file) { return named.contains(file); };
      if (std::ranges::all_of(entry.files, is_named)) continue;
      leave_out(named, entry, "not evaluated on, since --data names it");
    }
    return eval;
  }

  /// What is named in the same way for both is the user's wish.
  void take_out_of_training(const DataEntries& eval, DataEntries& train) {
    if (eval.empty()) return;
    const FileSet held_out(files_of(eval));
    std::vector<Path> eval_names;
    eval_names.reserve(eval.size());
    for (const DataEntry& entry : eval) eval_names.emplace_back(entry.name);
    const FileSet named(eval_names);
    std::string emptied;
    for (DataEntry& entry : train) {
      const auto is_same_name = [&](const Path& name) { return name == entry.name; };
      if (names_one_file(entry) || named.contains(entry.name) ||
          std::ranges::any_of(eval_names, is_same_name)) {
        continue;
      }
      leave_out(held_out, entry, "not trained on, since it is in --eval-data");
      if (entry.files.empty()) emptied = entry.name;
    }
    if (!emptied.empty() && (!recipe_.data_weights.empty() || files_of(train).empty())) {
      throw InputError(fmt::format(
          "--data: every file of {} is in --eval-data, which leaves none to train on; to use a "
          "file for both, name that file in both",
          emptied));
    }
    note_shared_files(held_out, train);
  }

  void leave_out(const FileSet& unwanted, DataEntry& entry, const char* reason) {
    std::vector<std::string> names;
    std::erase_if(entry.files, [&](const Path& file) {
      if (!unwanted.contains(file)) return false;
      names.push_back(file);
      return true;
    });
    if (names.empty()) return;
    recipe_.file_notes.push_back(fmt::format("{}: {}", reason, first_of_names(names)));
  }

  void note_shared_files(const FileSet& held_out, const DataEntries& train) {
    std::vector<std::string> names;
    for (const Path& file : files_of(train)) {
      if (held_out.contains(file)) names.push_back(file);
    }
    if (names.empty()) return;
    recipe_.file_notes.push_back(fmt::format(
        "warning: trained and evaluated on, since both --data and --eval-data name it: {}. If the "
        "shell expanded a pattern for --data, put that in quotes to leave such files out",
        first_of_names(names)));
  }

  /// Leaves weights only for a mixture: two or more entries whose weights are not 0.
  void weigh(DataEntries& train) {
    std::vector<Index>& weights = recipe_.data_weights;
    const bool replaces_mixture = train.size() == 1 && options_.on_command_line("data") &&
                                  !options_.on_command_line("data-weights");
    if (weights.empty() || train.empty() || replaces_mixture) return weights.clear();
    if (weights.size() != train.size()) refuse_number_of_weights(train);
    DataEntries drawn;
    for (std::size_t i = 0; i < train.size(); ++i) {
      if (weights[i] > 0) {
        drawn.push_back(std::move(train[i]));
      } else {
        recipe_.file_notes.push_back(
            fmt::format("not read, since its weight is 0: {}", train[i].name));
      }
    }
    train = std::move(drawn);
    std::erase(weights, 0);
    if (weights.size() == 1) weights.clear();
  }

  [[noreturn]] void refuse_number_of_weights(const DataEntries& train) const {
    std::vector<std::string> names(train.size());
    std::ranges::transform(train, names.begin(), &DataEntry::name);
    const std::size_t weights = recipe_.data_weights.size();
    throw InputError(fmt::format(
        "--data-weights: expected {}, one for each entry of --data ({}), found {}; {}",
        train.size(), first_of_names(names), weights,
        weights < train.size()
            ? "a pattern is one entry only in quotes, since the shell expands it otherwise"
            : "a folder or a quoted pattern is one entry, with one weight"));
  }

  const Options& options_;
  DataRecipe& recipe_;
};

}  // namespace

void DataRecipe::settle_files(const Options& options, Command command) {
  FileRules(options, *this).settle(command);
}

}  // namespace lockstep
