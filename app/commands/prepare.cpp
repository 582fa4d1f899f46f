#include <fmt/core.h>

#include <chrono>

#include "app/commands/commands.hpp"
#include "app/inputs/data_description.hpp"
#include "app/inputs/show_rows.hpp"
#include "app/job/job_ranks.hpp"
#include "app/terminal/console.hpp"
#include "io/data/declared_classes.hpp"
#include "io/examples/prepared_file.hpp"
#include "io/examples/token_files.hpp"

namespace lockstep {
namespace {

/// The ranks share the tokenising, and the first writes the records in order.
class Preparation {
 public:
  Preparation(const Recipe& recipe, const ModelFolder& source, const Path& out)
      : recipe_(recipe), out_(out), reader_(data_reader(recipe, source.path, source.model)) {
    for (const Path& file : recipe.data) {
      if (!is_token_file(file)) continue;
      throw InputError(
          fmt::format("{} holds tokens already; give it to train as it is", file.string()));
    }
    if (reader_.ranks().is_first()) writer_.emplace(out, reader_.encoder().rules());
  }

  void run() {
    const std::vector<std::string> notes = reader_.encode(
        recipe_.data,
        [&](EncodedRecord record, const RawRecord&) { writer_.value().add(std::move(record)); },
        [&](double progress) {
          report(progress);
          return true;
        });
    if (writer_) publish(*writer_, notes);
  }

 private:
  using Time = std::chrono::steady_clock;

  void report(double progress) {
    if (Time::now() < next_report_) return;
    // Often at first, and then seldom enough for a batch job's log.
    next_report_ =
        Time::now() + std::min<Time::duration>(Time::now() - start_, std::chrono::seconds(30));
    say(fmt::format("{:.0f}% read; {} examples in {:.0f} s", 100 * progress,
                    writer_.value().examples(), seconds()));
  }

  void publish(PreparedWriter& writer, const std::vector<std::string>& notes) {
    describe_counts("data", writer.examples(), writer.summary().counts, notes, recipe_);
    if (writer.examples() == 0) {
      throw InputError(fmt::format("--data: {} has no rows", recipe_.data.front().string()));
    }
    if (recipe_.task == Task::classify) {
      writer.set_class_names(declared_classes(recipe_.data, recipe_.format));
    }
    const RecordEncoder& encoder = reader_.encoder();
    std::optional<std::uint64_t> tokenizer;
    if (encoder.has_used_tokenizer()) tokenizer = encoder.text_encoder().vocabulary_fingerprint();
    writer.publish(tokenizer, recipe_.format.encoding.chat_template,
                   reader_.has_used_template() ? encoder.text_encoder().template_in_jinja() : "");
    say(fmt::format("100% read; wrote {} in {:.2f} s", out_.string(), seconds()));
  }

  double seconds() const { return std::chrono::duration<double>(Time::now() - start_).count(); }

  const Recipe& recipe_;
  Path out_;
  DataReader reader_;
  std::optional<PreparedWriter> writer_;
  Time::time_point start_ = Time::now();
  Time::time_point next_report_ = start_ + std::chrono::seconds(1);
};

}  // namespace

void run_prepare(const Communicator& world, const Options& options) {
  Recipe recipe = world.make_together([&] { return Recipe::read(options, Command::prepare); });
  const ModelFolder source = world.make_together([&] { return ModelFolder::read(recipe); });
  world.require_same("the recipe", recipe.to_yaml());
  const auto show = world.make_together([&] { return options.read<PrepareOptions>(); });
  const Index shown = show.shown_rows == 0 && options.has("show-as") ? 3 : show.shown_rows;
  const JobRanks ranks(world, world.node());
  recipe.reading_ranks = &ranks;
  std::optional<Preparation> preparation;
  world.together([&] {
    if (shown == 0 && !options.has("out")) throw InputError("expected --out FILE or --show N");
    // Among the options of a run, --out is that run's folder.
    const Path out = options.has("out") ? options.text("out") : "";
    if (shown > 0 && out.extension() != ".h5" && out.extension() != ".hdf5") return;
    if (ExampleRules{.task = recipe.task}.reads_feedback()) {
      throw InputError(
          "a token file cannot store the pairs, labels, scores or prompts of --task dpo, reward "
          "and "
          "grpo; give the records to train, or see their rows with --show N");
    }
    recipe.on_policy = 0;  // Nor can it tell a prompt from a row with no target.
    if (!recipe.data_weights.empty()) {
      throw InputError(
          "--data-weights: a token file cannot store weights; prepare each source into a file of "
          "its own, and give the weights to train");
    }
    preparation.emplace(recipe, source, out);
  });
  if (world.rank() == 0) describe_files(recipe);
  world.require_same("--out", preparation ? "given" : "");
  if (preparation) {
    ranks.together([&] { preparation.value().run(); });
    if (world.rank() == 0 && !recipe.eval_data.empty())
      say("--eval-data is not in it; prepare that apart");
    recipe.data = {options.text("out")};
  }
  recipe.reading_ranks = nullptr;
  ranks.together([&] {
    if (shown > 0 && world.rank() == 0) show_rows(recipe, source, shown, show.shows_text);
  });
}

}  // namespace lockstep
