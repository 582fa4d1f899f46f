#include "app/commands/named_checkpoints.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "app/adapter/adapter_config.hpp"
#include "app/adapter/open_checkpoint.hpp"
#include "app/adapter/own_base.hpp"
#include "app/export/companions.hpp"
#include "app/export/trained_weights.hpp"
#include "app/recipe/recorded_recipe.hpp"
#include "app/terminal/console.hpp"
#include "io/checkpoint/checkpoints.hpp"

namespace lockstep {
namespace {

bool is_run_or_checkpoint(const Path& path) {
  std::error_code unreadable;
  const auto has = [&](const char* name) { return exists(path / name, unreadable); };
  if (has("config.json") || has(adapter_config_name)) return false;
  return OpenCheckpoint::lies_in(path) || has("identity.json") || has("checkpoints") ||
         (path / "").parent_path().filename() == "checkpoints";
}

/// It would otherwise be sought in the Hugging Face cache.
void refuse_absent_step(const Path& path) {
  const Path all = (path / "").parent_path().parent_path();
  if (all.filename() != "checkpoints" || !is_present(all) || is_present(path)) return;
  const Checkpoints checkpoints(all.parent_path());
  std::vector<std::string> names;
  for (const Index step : checkpoints.steps())
    names.push_back(checkpoints.of_step(step).filename());
  throw InputError(fmt::format("{} is not there; the run now keeps {:.200}", path.string(),
                               names.empty() ? "none" : fmt::to_string(fmt::join(names, ", "))));
}

std::shared_ptr<OpenCheckpoint> open_as_export(const Path& path) {
  auto checkpoint = std::make_shared<OpenCheckpoint>(path);
  SmallFiles files = checkpoint->reader().small_files();
  upgrade_companions(files, checkpoint->reader().manifest(), checkpoint->files() / "earlier");
  if (files.contains(adapter_config_name)) {
    // A finished run may have exported its base, which serves if the source has gone.
    const std::optional<OwnBase> own = OwnBase::among(files);
    if (own && !is_present(own->source)) own->name_in(files, path / "../../model");
    files[base_config_name] = files.at("config.json");
    files.erase("config.json");
  }
  write_small_files(checkpoint->files(), files);
  return checkpoint;
}

/// Each rank reads a share of the weights.
void verify_weights(const Communicator& world, CheckpointReader& reader) {
  constexpr Index slice = 1024 * block_size;
  const Manifest& manifest = reader.manifest();
  world.require_same(reader.folder().string(), in_hex(manifest.digest()));
  world.together([&] {
    const ProgressBar bar("checking the checkpoint", 0);
    std::vector<float> buffer(slice);
    Index turn = 0;
    for (Index number = 0; number < std::ssize(manifest.tensors); ++number) {
      const Index elements = manifest.tensors[number].elements();
      for (Index first = 0; first < elements; first += slice) {
        if (turn++ % world.size() != world.rank()) continue;
        const auto values = std::span(buffer).first(std::min(slice, elements - first));
        reader.read(master_state, number, first, std::as_writable_bytes(values));
      }
    }
  });
  world.sum(reader.sums());
  world.together([&] { reader.verify(master_state); });
}

struct NamedWeights {
  std::string path;
  std::shared_ptr<OpenCheckpoint> checkpoint = {};  ///< Null for a finished run's `model/`.
};

NamedWeights open_named_weights(const Communicator& world, const std::string& option,
                                const Path& typed) {
  const auto find = [&] {
    refuse_absent_step(typed);
    if (is_present(typed / "identity.json") && !is_present(typed / "model") &&
        Checkpoints(typed).steps().empty())
      throw InputError(typed.string() + " is a run that has saved no checkpoint yet");
    return TrainedWeights::find(typed).folder.string();
  };
  NamedWeights named{world.broadcast(world.make_together([&] {
    return world.rank() == 0 ? in_context("--" + option, find) : std::string();
  }),
                                     0)};
  world.together([&] {
    if (!is_present(Path(named.path) / "config.json") &&
        !is_present(Path(named.path) / adapter_config_name))
      named.checkpoint = open_as_export(named.path);
  });
  return named;
}

/// A run that is still going may delete a checkpoint before all its files are open.
NamedWeights open_despite_pruning(const Communicator& world, const std::string& option,
                                  const Path& typed) {
  constexpr int most_attempts = 8;
  for (int attempt = 1;; ++attempt) {
    try {
      return open_named_weights(world, option, typed);
    } catch (const AgreedError&) {
      if (attempt == most_attempts) throw;
    }
  }
}

/// An adapter's config does this for LoRA.
void assume_task_of_model(Options& options) {
  ModelRecipe named;
  named.model = options.text("model");
  named.checkpoints = options.checkpoints();
  const Path folder = in_context("--model", [&] { return named.find_folder(); });
  const Path config = folder / "config.json";
  if (options.has("task") || options.has("adapter") || !is_present(config)) return;
  const Json fields = read_json_object(config);
  const std::size_t classes =
      reading_json(config, [&] { return classifier_labels(fields).size(); });
  if (classes > 0) options.assume("task", {{classes == 1 ? "reward" : "classify"}, config});
}

/// The recipe of an earlier release does not say which token its classifier scores.
void assume_scored_token(const Manifest& manifest, Options& options) {
  const Json recipe =
      with_implied_values(Recipe::declared(), field_of(manifest.identity, "recipe"));
  if (is_of_first_release(manifest.build) && field_of(recipe, "scored-token") == "last")
    options.assume("scored-token", {{"last"}, "the run's own --scored-token"});
}

}  // namespace

Options with_open_checkpoints(const Communicator& world, Options options) {
  OpenCheckpoints opened;
  for (const std::string option : {"model", "adapter", "reference", "teacher", "reward-model"}) {
    const Path typed = world.make_together(
        [&] { return options.has(option) ? options.text(option) : std::string(); });
    const bool is_of_run = world.make_together([&] {
      in_context("--" + option, [&] { refuse_absent_step(typed); });
      return !typed.empty() && is_run_or_checkpoint(typed);
    });
    if (!world.any(is_of_run)) continue;
    world.require_same("--" + option, typed);
    const auto [path, checkpoint] = open_despite_pruning(world, option, typed);
    options.replace(option, path);
    if (world.rank() == 0 && path != typed)
      say(fmt::format("{} stands for {}", typed.string(), path));
    world.require_same(path, checkpoint ? "a checkpoint" : "a model");
    if (!checkpoint) continue;
    verify_weights(world, checkpoint->reader());
    if (option == "model" || option == "adapter")
      assume_scored_token(checkpoint->reader().manifest(), options);
    opened[path] = checkpoint;
  }
  options.set_checkpoints(std::move(opened));
  world.together([&] { assume_task_of_model(options); });
  return options;
}

// A reward model's tokenizer is read only when the first answer is scored.
void remove_files_of_checkpoints(const Options& options) {
  for (const auto& [path, checkpoint] : options.checkpoints()) {
    if (!options.has("reward-model") || path != options.text("reward-model"))
      checkpoint->remove_files();
  }
}

}  // namespace lockstep
