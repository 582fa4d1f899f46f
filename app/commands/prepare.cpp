#include <fmt/core.h>

#include <chrono>

#include "app/commands/commands.hpp"
#include "app/inputs/data_description.hpp"
#include "app/inputs/show_rows.hpp"
#include "app/terminal/console.hpp"
#include "io/data/prepared_file.hpp"
#include "io/data/record_chunks.hpp"
#include "io/data/token_files.hpp"

namespace lockstep {
namespace {

/// Every rank cuts the files into the same chunks. In a round each tokenises one of them, and rank
/// 0 writes them in order, so the file does not depend on the layout.
class Preparation {
 public:
  Preparation(const Recipe& recipe, const ModelFolder& source, const Path& out, bool writes)
      : recipe_(recipe),
        out_(out),
        reader_(data_reader(recipe, source.path, source.model)),
        chunks_(recipe.data, recipe.format, reader_.encoder().purpose()),
        workers_(recipe.reading_threads) {
    for (const Path& file : recipe.data) {
      if (!is_token_file(file)) continue;
      throw InputError(
          fmt::format("{} holds tokens already; give it to train as it is", file.string()));
    }
    if (writes) writer_.emplace(out, reader_.encoder().rules());
  }

  void run(const Communicator& world) {
    std::vector<std::string> finished;
    do {
      std::string own = world.make_together([&] {
        write(std::exchange(finished, {}));
        return tokenise_own_chunk(world);
      });
      finished = world.gather(std::move(own));
      world.require_same("the data", fmt::format("{} {}", chunks_.has_more(), records_));
    } while (chunks_.has_more());
    const bool used_tokenizer = world.any(reader_.encoder().has_used_tokenizer());
    const bool used_template = world.any(reader_.encoder().has_used_template());
    world.together([&] {
      write(finished);
      if (writer_) publish(*writer_, used_tokenizer, used_template);
    });
  }

 private:
  using Time = std::chrono::steady_clock;

  std::string tokenise_own_chunk(const Communicator& world) {
    RecordChunk own;
    for (int rank = 0; rank < world.size(); ++rank) {
      RecordChunk chunk = chunks_.next();
      records_ += std::ssize(chunk.records);
      if (rank == world.rank()) own = std::move(chunk);
    }
    return EncodedRecord::joined(own.encode(reader_.encoder(), workers_));
  }

  void write(const std::vector<std::string>& finished) {
    if (!writer_) return;
    for (std::string_view bytes : finished) {
      for (EncodedRecord& record : EncodedRecord::split(bytes)) writer_->add(std::move(record));
    }
    if (Time::now() < next_report_) return;
    // Often at first, and then seldom enough for a batch job's log.
    next_report_ =
        Time::now() + std::min<Time::duration>(Time::now() - start_, std::chrono::seconds(30));
    say(fmt::format("{:.0f}% read; {} examples in {:.0f} s", 100 * chunks_.progress(),
                    writer_->examples(), seconds()));
  }

  void publish(PreparedWriter& writer, bool used_tokenizer, bool used_template) {
    if (writer.examples() == 0) {
      throw InputError(fmt::format("--data: {} has no rows", recipe_.data.front().string()));
    }
    describe_counts("data", writer.examples(), writer.summary().counts, chunks_.notes(), recipe_);
    std::optional<std::uint64_t> tokenizer;
    if (used_tokenizer) tokenizer = reader_.encoder().text_encoder().vocabulary_fingerprint();
    writer.publish(tokenizer, recipe_.format.encoding.chat_template,
                   used_template ? reader_.encoder().text_encoder().template_in_jinja() : "");
    say(fmt::format("100% read; wrote {} in {:.2f} s", out_.string(), seconds()));
  }

  double seconds() const { return std::chrono::duration<double>(Time::now() - start_).count(); }

  const Recipe& recipe_;
  Path out_;
  DataReader reader_;
  RecordChunks chunks_;
  Workers workers_;
  std::optional<PreparedWriter> writer_;
  Index records_ = 0;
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
  std::optional<Preparation> preparation;
  world.together([&] {
    if (shown == 0 && !options.has("out")) throw InputError("expected --out FILE or --show N");
    // Among the options of a run, --out is that run's folder.
    const Path out = options.has("out") ? options.text("out") : "";
    if (shown > 0 && out.extension() != ".h5" && out.extension() != ".hdf5") return;
    if (!recipe.data_weights.empty()) {
      throw InputError(
          "--data-weights: a token file cannot store weights; prepare each source into a file of "
          "its own, and give the weights to train");
    }
    preparation.emplace(recipe, source, out, world.rank() == 0);
  });
  if (world.rank() == 0) describe_files(recipe);
  world.require_same("--out", preparation ? "given" : "");
  if (preparation) {
    preparation->run(world);
    if (world.rank() == 0 && !recipe.eval_data.empty())
      say("--eval-data is not in it; prepare that apart");
    recipe.data = {options.text("out")};
  }
  world.together([&] {
    if (shown > 0 && world.rank() == 0) show_rows(recipe, source, shown, show.shows_text);
  });
}

}  // namespace lockstep
