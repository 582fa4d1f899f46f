// The rules that say which checkpoints have a mean.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "app/adapter/adapter_config.hpp"
#include "app/export/checkpoint_mean.hpp"
#include "app/inputs/identity.hpp"
#include "io/run/run_log.hpp"

namespace lockstep {
namespace {

class MeanRules {
 public:
  MeanRules(CheckpointReader& one, CheckpointReader& other)
      : one_(one),
        other_(other),
        changes_(changes_between(one.manifest().identity, other.manifest().identity)) {}

  void check() const {
    const Manifest& first = one_.manifest();
    const Manifest& second = other_.manifest();
    if (first.progress.step == second.progress.step && first.digest() == second.digest())
      refuse("they are the same checkpoint");
    for (const char* name : {"task", "lora-rank", "lora-alpha", "quantize", "add-tokens", "init"})
      refuse_change("recipe", name);
    for (const IdentityChange& change : changes_) {
      if (change.part == "config") refuse_change(change.part, change.name);
    }
    refuse_change("fingerprints", "tokenizer");
    require_same_tensors();
    require_same_start();
    require_same_files();
  }

 private:
  [[noreturn]] void refuse(const std::string& reason) const {
    throw InputError(fmt::format("cannot average {} and {}: {}", one_.folder().string(),
                                 other_.folder().string(), reason));
  }

  const IdentityChange* change_of(const std::string& part, const std::string& name) const {
    const auto found = std::ranges::find_if(changes_, [&](const IdentityChange& change) {
      return change.part == part && change.name == name;
    });
    return found == changes_.end() ? nullptr : &*found;
  }

  void refuse_change(const std::string& part, const std::string& name) const {
    const IdentityChange* change = change_of(part, name);
    if (change == nullptr) return;
    refuse(fmt::format("{} is {} in one and {} in the other", change->label(),
                       IdentityChange::shown(change->before), IdentityChange::shown(change->now)));
  }

  void require_same_tensors() const {
    const auto is_same = [](const TensorSpec& one, const TensorSpec& other) {
      return one.name == other.name && one.shape == other.shape;
    };
    const std::vector<TensorSpec>& first = one_.manifest().tensors;
    const std::vector<TensorSpec>& second = other_.manifest().tensors;
    const auto [in_first, in_second] = std::ranges::mismatch(first, second, is_same);
    if (in_first == first.end() && in_second == second.end()) return;
    const auto describe = [](auto tensor, const std::vector<TensorSpec>& all) {
      if (tensor == all.end()) return std::string("nothing");
      return fmt::format("{} [{}]", tensor->name, fmt::join(tensor->shape, ", "));
    };
    refuse(fmt::format("they train other tensors: one has {} where the other has {}",
                       describe(in_first, first), describe(in_second, second)));
  }

  /// Weights that have no common ancestor are not aligned, and their mean is noise.
  void require_same_start() const {
    if (change_of("fingerprints", "frozen-weights") != nullptr)
      refuse("their frozen base models have other weights");
    const Json& identity = one_.manifest().identity;
    const Json recipe = field_of(identity, "recipe");
    const bool is_random = field_of(recipe, "init") == "random";
    const bool has_head =
        field_of(recipe, "task") == "classify" || field_of(recipe, "task") == "reward";
    // Factors stand side by side, so it does not matter how they began.
    const bool has_same_base =
        !fingerprint_in(identity, "frozen-weights").is_null() &&
        !fingerprint_in(other_.manifest().identity, "frozen-weights").is_null();
    if (has_same_base && recipe.contains("lora-rank") && !has_head) return;
    const bool has_other_seed = change_of("recipe", "seed") != nullptr;
    if (change_of("fingerprints", "weights") == nullptr && !(is_random && has_other_seed)) return;
    if (origin_of(one_.folder()) == origin_of(other_.folder()) && has_other_seed) return;
    refuse(has_other_seed && (is_random || has_head)
               ? "their runs began with other weights, since --seed draws the random ones"
               : "their runs began with other weights");
  }

  /// The run that took the first step towards a checkpoint, as far as branches can be followed.
  static Path origin_of(const Path& checkpoint) {
    std::set<Path> seen;
    Path run = weakly_canonical(checkpoint / "../..");
    if (!is_present(run / "jobs.jsonl")) return checkpoint;
    while (seen.insert(run).second) {
      const std::vector<Json> jobs = read_log_objects(run / "jobs.jsonl");
      const Json from =
          jobs.empty() ? Json() : field_of(field_of(jobs.back(), "from"), "checkpoint");
      if (from.is_string()) run = weakly_canonical(Path(from.get<std::string>()) / "../..");
    }
    return run;
  }

  /// The export can have only one tokenizer, one template and one set of trained tokens.
  void require_same_files() const {
    const auto files_of = [](CheckpointReader& reader) {
      SmallFiles files = reader.small_files();
      // These hold types and paths, and their models have been compared.
      files.erase("config.json");
      files.erase(ExportForm::file_name);
      if (files.contains(adapter_config_name)) {
        Json config = parse_object(files[adapter_config_name]);
        for (const char* key : {"base_model_name_or_path", "revision", "lora_dropout"})
          config.erase(key);
        files[adapter_config_name] = config.dump();
      }
      return files;
    };
    const SmallFiles first = files_of(one_);
    const SmallFiles second = files_of(other_);
    SmallFiles differing;
    std::ranges::set_symmetric_difference(first, second, std::inserter(differing, differing.end()));
    if (!differing.empty()) refuse("their exports would differ in " + differing.begin()->first);
  }

  CheckpointReader& one_;
  CheckpointReader& other_;
  std::vector<IdentityChange> changes_;
};

}  // namespace

void require_common_mean(CheckpointReader& one, CheckpointReader& other) {
  MeanRules(one, other).check();
}

}  // namespace lockstep
