#include "app/recipe_data.hpp"

#include <fmt/core.h>

#include "app/console.hpp"
#include "app/stop.hpp"

namespace lockstep {
namespace {

Dataset read_dataset(RecordReader& reader, const char* option, const std::vector<Path>& files,
                     const Recipe& recipe) {
  Dataset dataset = reader.read(files, recipe.seq_len, throw_if_stopping);
  if (dataset.rows() == 0) {
    throw InputError(fmt::format("{}: {} has no rows", option, files.front().string()));
  }
  if (dataset.counts().targets == 0) {
    throw InputError(fmt::format("{}: none of the {} rows has a target within --seq-len {}", option,
                                 dataset.rows(), recipe.seq_len));
  }
  const Index tokens = dataset.largest_batch(recipe.micro_batch).tokens;
  if (tokens > std::numeric_limits<std::int32_t>::max()) {
    throw InputError(
        fmt::format("--micro-batch: expected under 2^31 tokens in a pass, found {}", tokens));
  }
  return dataset;
}

}  // namespace

RecipeData RecipeData::read(const Recipe& recipe, const ModelFolder& source) {
  RecordReader reader(source.path, source.model.vocabulary, recipe.format);
  RecipeData data{read_dataset(reader, "--data", recipe.data, recipe), {}};
  if (!recipe.eval_data.empty()) {
    data.eval = read_dataset(reader, "--eval-data", recipe.eval_data, recipe);
  }
  return data;
}

void describe_data(const char* name, const Dataset& data, const Recipe& recipe,
                   const Model& model) {
  const DatasetCounts& counts = data.counts();
  say(fmt::format("{}: {} examples, {} tokens, {} targets; {} rows cut to {} tokens", name,
                  data.rows(), counts.tokens, counts.targets, counts.cut_rows, recipe.seq_len));
  if (counts.rows_without_target > 0) {
    say(fmt::format("warning: {} rows have no target and add nothing; the first is {}",
                    counts.rows_without_target, counts.first_without_target));
  }
  if (counts.longest_row > model.max_positions) {
    say(fmt::format("warning: rows have up to {} tokens, but max_position_embeddings is {}",
                    counts.longest_row, model.max_positions));
  }
}

}  // namespace lockstep
