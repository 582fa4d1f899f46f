#include "app/training/training.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "app/export/exports.hpp"
#include "app/inputs/data_description.hpp"
#include "app/job/divergence.hpp"
#include "app/job/evaluation.hpp"
#include "app/job/launch.hpp"
#include "app/terminal/console.hpp"
#include "app/terminal/stop_signals.hpp"
#include "app/training/best_step.hpp"
#include "app/training/final_model.hpp"
#include "app/training/outlook.hpp"
#include "app/training/saver.hpp"
#include "app/training/step_logger.hpp"
#include "app/watch/hardware_checks.hpp"
#include "app/watch/trace_file.hpp"

namespace lockstep {
namespace {

using Line = nlohmann::ordered_json;

constexpr Index most_logged_files = 32;

std::string losses_by_file(const Line& evaluation) {
  const Line files = evaluation.value(figures_by_file, Line::object());
  std::vector<std::string> losses;
  for (const auto& file : files.items()) {
    if (!file.value().contains("loss")) continue;
    losses.push_back(fmt::format("{} {:.4f}", file.key(), file.value()["loss"].get<double>()));
  }
  return losses.empty() ? "" : fmt::format("; loss of {}", fmt::join(losses, ", "));
}

class Training {
 public:
  Training(const Communicator& world, Run& run)
      : world_(world),
        run_(run),
        options_(run.options()),
        inputs_(run.job().inputs()),
        recipe_(inputs_.recipe),
        export_dtype_(options_.export_dtype.value_or(inputs_.trained_dtype())),
        companions_(world.make_together([&] { return read_companions(); })),
        base_(world.make_together([&] { return read_base(); })),
        origin_(run.start(companions_)),
        engine_(run.job().engine()),
        saver_(world, engine_, saver_setup()),
        stepper_(world, inputs_, engine_, origin_),
        meter_(run.job(), options_.peak_teraflops),
        logger_(std::in_place, run, meter_, origin_.step),
        best_(options_.best_metric),
        saved_step_(origin_.step) {
    run_.on_leader([&] { best_.recall(run_.folder().evaluations(), saved_weights()); });
    run_.on_leader([&] {
      describe_data_use();
      describe_outlook(run_, origin_, meter_.peak_flops());
    });
  }

  /// False if a signal or the time limit has stopped it, with its last step saved.
  bool run() {
    try {
      train();
      logger_.reset();
      advance_saves(Saver::Until::published);
      if (step() == recipe_.steps) {
        write_model();
      } else {
        run_.leave();
        if (run_.job().leads())
          say(fmt::format("stopped by --stop-after with step {} saved", step()));
      }
      meter_.summarise();
      return true;
    } catch (const AgreedError& error) {
      logger_.reset();
      // A save in flight is of a step before the one that diverged.
      if (error.code() != ExitCode::failed) saver_.advance(Saver::Until::published);
      // Rows that turn out to be bad must not cost the steps before them.
      if (error.code() != ExitCode::stopped && error.code() != ExitCode::bad_input) throw;
      save_now();
      if (error.code() == ExitCode::bad_input) {
        if (step() == 0) throw;
        throw AgreedError(fmt::format("{}. Step {} is saved", error.what(), step()), error.code());
      }
    }
    run_.leave();
    meter_.summarise();
    return false;
  }

  Index step() const { return stepper_.step(); }

 private:
  void describe_data_use() const {
    describe_mixture(inputs_.data, stepper_.last_position());
    const Index files = inputs_.eval_data ? std::ssize(inputs_.eval_data->sections()) : 0;
    if (files <= most_logged_files) return;
    say(fmt::format(
        "evaluation data: {} files are too many to log the loss of each, so at most their "
        "folders are logged; lockstep eval lists every file",
        files));
  }

  /// Read at the start: by the end of a long run the source may be gone.
  SmallFiles read_companions() const {
    return world_.rank() == 0 ? companions_of(inputs_, export_dtype_) : SmallFiles{};
  }

  std::optional<BaseContents> read_base() const {
    if (world_.rank() != 0 || !options_.exports_base || !needs_own_base(inputs_))
      return std::nullopt;
    return BaseContents::of(inputs_, recipe_.precision);
  }

  Saver::Setup saver_setup() {
    return {run_.checkpoints(),
            Manifest{{},
                     run_.identity(),
                     build_name(),
                     describe_tuned_kernels(),
                     export_dtype_,
                     inputs_.model.tensors,
                     {}},
            companions_,
            options_.keep,
            [this] { run_.commit(); },
            say,
            [this] { return best_.step(); }};
  }

  BestStep::Saved saved_weights() const { return {run_.checkpoints(), run_.identity(), step()}; }

  bool is_due(const Cadence& every) const {
    return step() > 0 && (step() == recipe_.steps || every.falls_on(step(), stepper_.ends_epoch()));
  }
  bool evaluation_is_due() const { return inputs_.eval_data && is_due(options_.eval_every); }
  bool save_is_due() const {
    return stopping_ || interval_is_over_ || step() == options_.stop_after ||
           (options_.save_every.is_set() && is_due(options_.save_every));
  }
  bool is_over() const {
    return step() == recipe_.steps || (options_.stop_after > 0 && step() >= options_.stop_after);
  }

  bool spot_check_is_due() const { return options_.spot_check_every.falls_on(step() + 1); }
  bool trace_is_due() const {
    return is_tracing_ &&
           (step() == origin_.step + options_.traced_steps || is_over() || stopping_);
  }

  void train() {
    // A stop may have come between a step and the end of its evaluation.
    bool is_evaluated =
        run_.begins_branch() ||
        !world_.any(run_.job().leads() && run_.folder().last_evaluated_step() < step());
    if (is_tracing_) start_trace(run_.job());
    meter_.start();
    Index step_in_hand = step();
    try {
      for (;; is_evaluated = false) {
        if (trace_is_due()) finish_trace();
        if (stopping_) throw AgreedError("stopped", ExitCode::stopped);
        if (evaluation_is_due() && !is_evaluated) {
          meter_.charge(Spent::evaluation, [&] { evaluate_step(); });
        }
        if (is_over()) return;
        step_in_hand = step() + 1;
        if (spot_check_is_due()) check(step() + 1, [&] { spot_check(run_.job(), stepper_); });
        take_and_log_step();
      }
    } catch (const Divergence& divergence) {
      end_with(divergence);
    } catch (const HardwareFault&) {
      throw;
    } catch (const AgreedError& error) {
      if (error.code() == ExitCode::diverged) run_.log_event(step(), "diverged", error.what());
      throw AgreedError(fmt::format("step {}: {}", step_in_hand, error.what()), error.code());
    }
  }

  /// Unless the run pauses after it, a step whose update is in the background is logged during the
  /// next one, when its digest is known.
  void take_and_log_step() {
    const auto after_previous = [&] {
      if (logger_.value().noted_step()) log_step(engine_.digest(), false);
    };
    const auto before_update = [&] {
      agree_on_pause();
      if (options_.check_every.falls_on(step()))
        check(step(), [&] { compare_weights(run_.job()); });
      meter_.charge(Spent::checkpoint, [&] {
        saver_.advance(save_is_due() ? Saver::Until::published : Saver::Until::now);
      });
    };
    const TakenStep taken = stepper_.take_step(after_previous, before_update);
    if (save_is_due()) start_save();
    const bool pauses =
        stopping_ || evaluation_is_due() || is_over() || spot_check_is_due() || trace_is_due();
    std::optional<std::uint64_t> digest;
    if (pauses || !engine_.updates_in_background()) digest = engine_.digest();
    logger_.value().note(taken, stepper_);
    if (digest) log_step(*digest, stopping_ || evaluation_is_due() || is_over());
  }

  /// Signals and clocks differ between ranks, so one rank's request counts for all.
  void agree_on_pause() {
    enum Request { stop, save, go_on };
    if (run_.job().leads() && run_.folder().has_lost_lock()) {
      stop_because_of("the removal of " + (options_.folder / FolderLock::file_name).string());
    }
    const double interval = options_.save_every.seconds;
    // The run that a branch began from may soon delete that checkpoint.
    const bool depends_on_origin = run_.begins_branch() && saved_step_ == origin_.step;
    Request own =
        interval > 0 && (depends_on_origin || seconds_since(saved_at_) >= interval) ? save : go_on;
    if (wants_to_stop()) own = stop;
    const std::int64_t request = world_.lowest(own);
    stopping_ = request == stop;
    interval_is_over_ = request == save;
  }

  void log_step(std::uint64_t digest, bool pauses) {
    const Index noted = logger_.value().noted_step().value();
    check(noted, [&] { compare_digests(run_.job(), digest); });
    saver_.expect_digest(noted, digest);
    logger_.value().log(digest, pauses);
  }

  void check(Index checked_step, const std::function<void()>& action) {
    try {
      meter_.charge(Spent::checks, action);
    } catch (const HardwareFault& fault) {
      run_.log_event(checked_step, "hardware", fault.what());
      throw HardwareFault(fmt::format("step {}: {}", checked_step, fault.what()));
    }
  }

  [[noreturn]] void end_with(const Divergence& divergence) {
    if (is_tracing_) finish_trace();
    check(step() + 1, [&] { compare_weights(run_.job()); });
    run_.log_event(step() + 1, "diverged", divergence.what());
    std::string message = fmt::format("step {}: {}", step() + 1, divergence.what());
    if (divergence.weights_are_sound && step() > 0) {
      saver_.advance(Saver::Until::published);
      if (saved_step_ < step()) saver_.start(stepper_.progress(), true);
      saver_.advance(Saver::Until::published);
      message += fmt::format(". Step {} is saved", step());
    }
    throw AgreedError(message, ExitCode::diverged);
  }

  void finish_trace() {
    is_tracing_ = false;
    write_trace(run_.job(), options_.folder / "trace.json");
  }

  void start_save() {
    saver_.start(stepper_.progress());
    saved_step_ = step();
    saved_at_ = std::chrono::steady_clock::now();
  }

  /// The model is smaller than a checkpoint, so it may fit on a disk where the last one did not.
  void advance_saves(Saver::Until until) {
    try {
      saver_.advance(until);
    } catch (const WriteFailure&) {
      if (step() < recipe_.steps) throw;
      last_save_failure_ = std::current_exception();
    }
  }

  void write_model() {
    run_.on_leader([&] {
      best_.confirm(run_.folder().evaluations(), saved_weights());
      run_.commit();
    });
    FinalModel{step(), best_, export_dtype_, companions_, base_}.write(
        run_, [&] { attend_to_saves_and_stops(); });
    if (last_save_failure_) std::rethrow_exception(last_save_failure_);
  }

  void save_now() {
    if (last_save_failure_) std::rethrow_exception(last_save_failure_);
    if (saved_step_ < step()) start_save();
    saver_.advance(Saver::Until::published);
  }

  /// For long work between two steps.
  void attend_to_saves_and_stops() {
    advance_saves(Saver::Until::now);
    world_.together(throw_if_stopping);
  }

  void evaluate_step() {
    Line line{{"step", step()}};
    const EvaluationContext context{.step = step(),
                                    .folder = options_.folder,
                                    .between_rounds = [&] { attend_to_saves_and_stops(); },
                                    .most_files = most_logged_files,
                                    .guide = &stepper_.guide()};
    line.update(evaluate(run_.job(), inputs_.eval_data.value(), context));
    run_.on_leader([&] {
      run_.folder().log_evaluation(line.dump());
      std::vector<std::string> figures;
      for (const std::string_view metric : evaluation_metrics(run_.job())) {
        if (!line.contains(metric)) continue;
        figures.push_back(fmt::format("{} {:.4f}", metric, line.at(metric).get<double>()));
      }
      say(fmt::format("step {}: evaluation {}{}", step(), fmt::join(figures, ", "),
                      losses_by_file(line)));
    });
    if (!world_.any(run_.job().leads() && best_.is_beaten_by(line))) return;
    if (saved_step_ < step()) {
      // The save before this one still spares the step that was best until now.
      saver_.advance(Saver::Until::published);
      start_save();
    }
    if (run_.job().leads()) best_.take(line);
  }

  const Communicator& world_;
  Run& run_;
  const RunOptions& options_;
  const Inputs& inputs_;
  const Recipe& recipe_;
  DType export_dtype_;
  SmallFiles companions_;
  std::optional<BaseContents> base_;
  Progress origin_;
  Engine& engine_;
  Saver saver_;
  Stepper stepper_;
  StepMeter meter_;
  std::optional<StepLogger> logger_;  ///< Until the last step, since it holds the bar.
  BestStep best_;                     ///< Rank 0's.
  Index saved_step_;
  std::chrono::steady_clock::time_point saved_at_ = std::chrono::steady_clock::now();
  std::exception_ptr last_save_failure_;
  bool interval_is_over_ = false;
  bool stopping_ = false;
  bool is_tracing_ = options_.traced_steps > 0 && !is_over();
};

}  // namespace

std::optional<Index> train_until_stopped(const Communicator& world, Run& run) {
  std::optional<MessageColumns> first_screen(std::in_place);
  Training training(world, run);
  first_screen.reset();
  return training.run() ? std::nullopt : std::optional(training.step());
}

}  // namespace lockstep
