#include "app/training/final_model.hpp"

#include <fmt/core.h>

#include "app/export/exports.hpp"
#include "app/export/model_card.hpp"
#include "app/job/launch.hpp"
#include "app/terminal/console.hpp"
#include "app/terminal/stop_signals.hpp"
#include "parallel/engine/trained_tensors.hpp"

namespace lockstep {
namespace {

void record_best(Run& run, const BestStep& best) {
  const RunOptions& options = run.options();
  // The last save may have been published before its evaluation was known.
  if (options.keep > 0) run.checkpoints().keep_newest(options.keep, best.step());
  const nlohmann::ordered_json line{{"step", best.step()}, {options.best_metric, best.value()}};
  run.folder().write_best(line.dump());
  say(fmt::format("step {} has the best {}, {:.4f}, so it is the model", best.step(),
                  options.best_metric, best.value()));
}

/// Collective. A failure must not cost the adapter, so its message is returned instead of thrown.
std::optional<std::string> write_base(Run& run, const std::optional<BaseContents>& contents,
                                      const Path& folder,
                                      const std::function<void()>& between_tensors) {
  std::optional<BaseExport> base;
  for (bool is_left = contents.has_value(); run.job().world().any(is_left); between_tensors()) {
    try {
      run.on_leader([&] {
        if (!base) base.emplace(run.job().inputs(), contents.value(), folder);
        is_left = base.value().write_next();
      });
    } catch (const AgreedError& error) {
      if (error.code() == ExitCode::stopped) throw;
      return error.what();
    }
  }
  return std::nullopt;
}

/// A run that went on from a copied checkpoint may have no line for the step.
StepHistory history_of(Run& run, Index step, std::uint64_t digest) {
  Manifest known;
  known.progress.step = step;
  known.identity = run.identity();
  known.build = build_name();
  known.processor = describe_tuned_kernels();
  return StepHistory::in_run(run.options().folder, step)
      .value_or(StepHistory::without_logs(known, digest));
}

}  // namespace

void FinalModel::write(Run& run, const std::function<void()>& between_groups) const {
  Job& job = run.job();
  std::optional<Export> model;
  Path base_folder;
  std::uint64_t digest = 0;
  run.on_leader([&] {
    SmallFiles files = companions;
    const std::optional<OwnBase> own = OwnBase::among(files);
    if (own && base) own->name_in(files, run.folder().model_folder());
    if (own && !base) own->name_as_absent_in(files, run.folder().model_folder());
    // Its files have been open since the start, so it does not matter if they have moved.
    const std::optional<SafetensorsReader>& source = job.inputs().checkpoint;
    model.emplace(run.folder().model_folder(), trained_tensors(job.inputs().model.tensors), dtype,
                  files, ModelExport::usual_file_bytes, source ? &*source : nullptr);
    model.value().compare_with(job.inputs());
    if (own) base_folder = model.value().partial_folder() / own->folder;
  });
  if (job.world().any(best.step() > 0 && best.step() < steps)) {
    run.on_leader([&] {
      CheckpointReader checkpoint(run.checkpoints().of_step(best.step()));
      model.value().copy(checkpoint, throw_if_stopping);
      digest = checkpoint.manifest().digest();
    });
  } else {
    ProgressBar bar("writing the model",
                    count_elements(trained_tensors(job.inputs().model.tensors)));
    const auto append = [&](const TensorSpec& tensor, Index first, std::span<const float> values) {
      model.value().append(tensor, values);
      digest += checksum_of({std::string(master_state)}, tensor, first, std::as_bytes(values));
      bar.advance(std::ssize(values));
    };
    job.engine().save(append, between_groups);
  }
  const std::optional<std::string> failure = write_base(run, base, base_folder, between_groups);
  run.on_leader([&] {
    run.folder().commit_logs();
    run.folder().write_resources(job.resources().dump());
    if (best.step() > 0) record_best(run, best);
    const ModelCard card{{history_of(run, best.step() > 0 ? best.step() : steps, digest)}};
    card.write_into(model.value().partial_folder());
    model.value().publish();
    say(fmt::format("wrote {} in {}", run.folder().model_folder().string(), name_of(dtype)));
  });
  if (!failure) return;
  throw AgreedError(
      fmt::format("{}. The adapter is complete, but lacks the base that PEFT needs; lockstep "
                  "export writes both",
                  *failure),
      ExitCode::failed);
}

}  // namespace lockstep
