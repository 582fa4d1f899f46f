#include <fmt/core.h>

#include <chrono>

#include "app/commands.hpp"
#include "app/console.hpp"
#include "app/launch.hpp"
#include "app/run.hpp"
#include "app/saver.hpp"
#include "app/stop.hpp"

namespace lockstep {
namespace {

using Clock = std::chrono::steady_clock;
using Line = nlohmann::ordered_json;

class Training {
 public:
  Training(const Communicator& world, Run& run)
      : world_(world),
        run_(run),
        options_(run.options()),
        inputs_(run.job().inputs()),
        recipe_(inputs_.recipe),
        order_(inputs_.data.rows(), recipe_.global_batch, recipe_.shuffle, recipe_.seed),
        export_dtype_(options_.export_dtype.value_or(inputs_.stored_dtype())),
        companions_(world.make_together([&] { return read_companions(); })),
        origin_(run.start()),
        engine_(run.job().engine()),
        saver_(world, engine_, saver_setup()),
        step_(origin_.step),
        saved_step_(step_) {
    order_.continue_from(step_, origin_.data);
  }

  /// False if a signal or the time limit has stopped it, with its last step saved.
  bool run() {
    try {
      train();
      saver_.advance(Saver::Until::published);
      if (step_ == recipe_.steps) {
        export_model();
      } else if (run_.job().leads()) {
        say(fmt::format("stopped by --stop-after with step {} saved", step_));
      }
      return true;
    } catch (const AgreedError& error) {
      // A save in flight is of a step before the one that diverged.
      if (error.code() != ExitCode::failed) saver_.advance(Saver::Until::published);
      if (error.code() != ExitCode::stopped) throw;
    }
    if (saved_step_ < step_) start_save();
    saver_.advance(Saver::Until::published);
    return false;
  }

  Index step() const { return step_; }

 private:
  /// Read at the start: by the end of a long run the source may be gone.
  SmallFiles read_companions() const {
    if (world_.rank() != 0) return {};
    SmallFiles files = companion_files(inputs_.model_folder, inputs_.config, export_dtype_);
    if (recipe_.format.uses_template_file()) {
      files["chat_template.jinja"] = read_text(recipe_.format.chat_template);
    }
    return files;
  }

  Saver::Setup saver_setup() {
    return {Checkpoints(options_.folder),
            Manifest{{},
                     run_.identity(),
                     build_name(),
                     describe_tuned_kernels(),
                     export_dtype_,
                     inputs_.model.tensors,
                     {}},
            companions_,
            options_.keep,
            [this] { run_.folder().commit_logs(); },
            say};
  }

  bool is_due(Index every) const {
    return step_ > 0 && (step_ == recipe_.steps || (every > 0 && step_ % every == 0));
  }
  bool evaluation_is_due() const { return inputs_.eval_data && is_due(options_.eval_every); }
  bool save_is_due() const {
    return stopping_ || step_ == options_.stop_after ||
           (options_.save_every > 0 && is_due(options_.save_every));
  }
  bool is_over() const {
    return step_ == recipe_.steps || (options_.stop_after > 0 && step_ >= options_.stop_after);
  }

  void train() {
    // A stop may have come between a step and the end of its evaluation.
    bool is_evaluated =
        !world_.any(run_.job().leads() && run_.folder().last_evaluated_step() < step_);
    previous_step_end_ = Clock::now();
    try {
      for (;; is_evaluated = false) {
        if (stopping_) throw AgreedError("stopped", ExitCode::stopped);
        if (evaluation_is_due() && !is_evaluated) evaluate();
        if (is_over()) return;
        train_step();
      }
    } catch (const AgreedError& error) {
      throw AgreedError(fmt::format("step {}: {}", step_, error.what()), error.code());
    }
  }

  /// Unless the run pauses after it, a step whose update is in the background is logged during the
  /// next one, when its digest is known.
  void train_step() {
    const std::span<const Index> rows = order_.rows_of(++step_);
    const std::vector<MicroBatch> batches = inputs_.data.micro_batches(rows, recipe_.micro_batch);
    const double rate = recipe_.schedule.rate(step_, recipe_.steps);
    const auto after_previous = [&] {
      if (unlogged_) log_step(engine_.digest());
    };
    const auto before_update = [&] {
      stopping_ = world_.any(wants_to_stop());
      saver_.advance(save_is_due() ? Saver::Until::written : Saver::Until::now);
    };
    const StepResult result = engine_.train_step(batches, rate, after_previous, before_update);
    if (save_is_due()) start_save();
    const bool pauses = stopping_ || evaluation_is_due() || is_over();
    std::optional<std::uint64_t> digest;
    if (pauses || !engine_.updates_in_background()) digest = engine_.digest();

    const Clock::time_point now = Clock::now();
    const std::chrono::duration<double> elapsed = now - std::exchange(previous_step_end_, now);
    Index tokens = 0;
    for (const MicroBatch& batch : batches) tokens += batch.size().tokens;
    unlogged_ = Line{{"step", step_},
                     {"loss", result.loss},
                     {"grad_norm", result.gradient_norm},
                     {"lr", rate},
                     {"targets", result.targets},
                     {"digest", nullptr},
                     {"seconds", elapsed.count()},
                     {"examples", rows.size()},
                     {"tokens", tokens},
                     {"epoch", order_.epochs_after(step_)}};
    if (digest) log_step(*digest);
  }

  void log_step(std::uint64_t digest) {
    Line line = std::exchange(unlogged_, std::nullopt).value();
    line["digest"] = in_hex(digest);
    saver_.expect_digest(line["step"], digest);
    run_.on_leader([&] {
      run_.folder().log_step(line.dump());
      print_line(line.dump());
    });
  }

  void start_save() {
    saver_.start({step_, engine_.updates(), order_.position_after(step_)});
    saved_step_ = step_;
  }

  /// For long work between two steps.
  void attend_to_saves_and_stops() {
    saver_.advance(Saver::Until::now);
    world_.together(throw_if_stopping);
  }

  void evaluate() {
    Line line{{"step", step_}};
    line.update(
        run_.job().evaluate(inputs_.eval_data.value(), [&] { attend_to_saves_and_stops(); }));
    run_.on_leader([&] {
      run_.folder().log_evaluation(line.dump());
      say(fmt::format("step {}: evaluation loss {:.4f}", step_, line["loss"].get<double>()));
    });
  }

  void export_model() {
    std::optional<ModelExport> model;
    run_.on_leader([&] {
      model.emplace(run_.folder().model_folder(), inputs_.model.tensors, export_dtype_,
                    companions_);
    });
    const auto append = [&](const TensorSpec& tensor, Index /*first*/,
                            std::span<const float> values) {
      model.value().append(tensor, values);
    };
    engine_.save(append, [&] { attend_to_saves_and_stops(); });
    // The model's folder marks the run as finished, so it comes last.
    run_.on_leader([&] {
      run_.folder().commit_logs();
      run_.folder().write_resources(run_.job().resources().dump());
      model.value().publish();
      say(fmt::format("wrote {} in {}", run_.folder().model_folder().string(),
                      name_of(export_dtype_)));
    });
  }

  const Communicator& world_;
  Run& run_;
  const RunOptions& options_;
  const Inputs& inputs_;
  const Recipe& recipe_;
  DataOrder order_;
  DType export_dtype_;
  SmallFiles companions_;
  Progress origin_;
  Engine& engine_;
  Saver saver_;
  Index step_;
  Index saved_step_;
  bool stopping_ = false;
  std::optional<Line> unlogged_;
  Clock::time_point previous_step_end_;
};

}  // namespace

void run_train(const Communicator& world, const Options& options) {
  RunOptions wishes = world.make_together([&] { return RunOptions::read(options); });
  for (const auto& [name, value] : wishes.shared_part()) world.require_same(name, value);
  if (wishes.time_limit) stop_after(*wishes.time_limit);

  std::string when = "while loading, with nothing to save";
  try {
    Run run(world, options, std::move(wishes));
    if (run.is_finished()) {
      if (world.rank() == 0) say(run.options().folder.string() + " is finished; nothing to do");
      return;
    }
    Training training(world, run);
    if (training.run()) return;
    when = fmt::format("with step {} saved", training.step());
  } catch (const AgreedError& error) {
    if (error.code() != ExitCode::stopped) throw;
  }
  throw AgreedError(
      fmt::format("stopped by {} {}; the same command goes on from there", stop_reason(), when),
      ExitCode::stopped);
}

}  // namespace lockstep
