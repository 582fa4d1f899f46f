#include <fmt/core.h>

#include <chrono>

#include "app/commands.hpp"
#include "app/console.hpp"
#include "app/job.hpp"
#include "io/data_order.hpp"
#include "io/model_folder.hpp"
#include "io/run_folder.hpp"

namespace lockstep {
namespace {

using Clock = std::chrono::steady_clock;
using Line = nlohmann::ordered_json;

struct OutputOptions {
  Path folder;
  Index eval_every = 0;
  std::optional<DType> export_dtype;
};

OutputOptions read_output_options(const Options& options) {
  OutputOptions output{
      options.text("out"), options.integer("eval-every", 1, Index{1} << 40, 0), {}};
  if (options.has("eval-every") && !options.has("eval-data")) {
    throw InputError("--eval-every needs --eval-data");
  }
  if (options.has("export-dtype")) {
    output.export_dtype =
        static_cast<DType>(options.choice("export-dtype", {"fp32", "bf16", "fp16"}));
  }
  return output;
}

class Training {
 public:
  Training(const Communicator& world, const Options& options, OutputOptions output)
      : world_(world),
        output_(std::move(output)),
        job_(world, options, Command::train),
        inputs_(job_.inputs()),
        recipe_(inputs_.recipe),
        order_(inputs_.data.rows(), recipe_.global_batch, recipe_.shuffle, recipe_.seed),
        export_dtype_(output_.export_dtype.value_or(inputs_.stored_dtype())) {
    on_leader([&] {
      // Read now: by the end of a long run the source may be gone.
      companions_ = companion_files(inputs_.model_folder, inputs_.config, export_dtype_);
      if (recipe_.format.uses_template_file()) {
        companions_["chat_template.jinja"] = read_text(recipe_.format.chat_template);
      }
      folder_.emplace(output_.folder, recipe_.to_yaml());
    });
  }

  void run() {
    previous_step_end_ = Clock::now();
    for (Index step = 1; step <= recipe_.steps; ++step) {
      const bool due = output_.eval_every > 0 && step % output_.eval_every == 0;
      const bool pauses = due || step == recipe_.steps;
      try {
        train_step(step, pauses);
        if (pauses) evaluate(step);
      } catch (const AgreedError& error) {
        throw AgreedError(fmt::format("step {}: {}", step, error.what()), error.code());
      }
    }
    export_model();
    on_leader([&] { folder_.value().write_resources(job_.resources().dump()); });
  }

 private:
  /// Only rank 0 writes, but all ranks learn if that fails.
  void on_leader(const std::function<void()>& action) const {
    world_.together([&] {
      if (job_.leads()) action();
    });
  }

  /// Unless the run `pauses` after it, a step whose update is in the background is logged during
  /// the next one, when its digest is known.
  void train_step(Index step, bool pauses) {
    Engine& engine = job_.engine();
    const std::span<const Index> rows = order_.rows_of(step);
    const std::vector<MicroBatch> batches = inputs_.data.micro_batches(rows, recipe_.micro_batch);
    const double rate = recipe_.schedule.rate(step, recipe_.steps);
    const StepResult result = engine.train_step(batches, rate, [&] {
      if (unlogged_) log_step(engine.digest());
    });
    std::optional<std::uint64_t> digest;
    if (pauses || !engine.updates_in_background()) digest = engine.digest();

    const Clock::time_point now = Clock::now();
    const std::chrono::duration<double> elapsed = now - std::exchange(previous_step_end_, now);
    Index tokens = 0;
    for (const MicroBatch& batch : batches) tokens += batch.size().tokens;
    unlogged_ =
        Line{{"step", step},
             {"loss", result.loss},
             {"grad_norm", result.gradient_norm},
             {"lr", rate},
             {"targets", result.targets},
             {"digest", nullptr},
             {"seconds", elapsed.count()},
             {"examples", rows.size()},
             {"tokens", tokens},
             {"epoch", static_cast<double>(step) / static_cast<double>(order_.steps_per_epoch())}};
    if (digest) log_step(*digest);
  }

  void log_step(std::uint64_t digest) {
    Line line = std::exchange(unlogged_, std::nullopt).value();
    line["digest"] = fmt::format("{:016x}", digest);
    on_leader([&] {
      folder_.value().log_step(line.dump());
      print_line(line.dump());
    });
  }

  void evaluate(Index step) {
    if (!inputs_.eval_data) return;
    Line line{{"step", step}};
    line.update(job_.evaluate(*inputs_.eval_data));
    on_leader([&] {
      folder_.value().log_evaluation(line.dump());
      say(fmt::format("step {}: evaluation loss {:.4f}", step, line["loss"].get<double>()));
    });
  }

  void export_model() {
    std::optional<ModelExport> model;
    on_leader([&] {
      model.emplace(folder_.value().model_folder(), inputs_.model.tensors, export_dtype_,
                    companions_);
    });
    job_.engine().save(
        [&](const TensorSpec& tensor, Index /*first*/, std::span<const float> values) {
          model.value().append(tensor, values);
        });
    on_leader([&] {
      model.value().publish();
      say(fmt::format("wrote {} in {}", folder_.value().model_folder().string(),
                      name_of(export_dtype_)));
    });
  }

  const Communicator& world_;
  OutputOptions output_;
  Job job_;
  const Inputs& inputs_;
  const Recipe& recipe_;
  DataOrder order_;
  DType export_dtype_;
  std::map<std::string, std::string> companions_;
  std::optional<RunFolder> folder_;
  std::optional<Line> unlogged_;
  Clock::time_point previous_step_end_;
};

}  // namespace

void run_train(const Communicator& world, const Options& options) {
  OutputOptions output = world.make_together([&] {
    OutputOptions read = read_output_options(options);
    if (world.rank() == 0) RunFolder::require_free(read.folder);
    return read;
  });
  world.require_same("--eval-every", std::to_string(output.eval_every));
  Training(world, options, std::move(output)).run();
}

}  // namespace lockstep
