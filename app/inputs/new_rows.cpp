#include "app/inputs/new_rows.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "app/adapter/adapter_weights.hpp"
#include "io/chat/text_encoder.hpp"
#include "io/tokenizer/tokenizer_files.hpp"

namespace lockstep {
namespace {

std::vector<float> mean_row(Index rows, Index width, const NewRows::ReadStored& read_stored) {
  const Index rows_at_once = ceil_div(Index{1} << 20, width);
  std::vector<double> sums(width);
  std::vector<float> values;
  for (Index first = 0; first < rows; first += rows_at_once) {
    values.resize(std::min(rows_at_once, rows - first) * width);
    read_stored(first * width, values);
    for (Index start = 0; start < std::ssize(values); start += width) {
      for (Index column = 0; column < width; ++column) sums[column] += values[start + column];
    }
  }
  std::vector<float> mean(width);
  for (Index column = 0; column < width; ++column)
    mean[column] = static_cast<float>(sums[column] / static_cast<double>(rows));
  return mean;
}

/// As in PEFT, an adapter may have rows for tokens of its own tokenizer that its base model lacks.
Index size_for_adapter(const Recipe& recipe, const Path& model_folder, Index stored) {
  Index needed = stored;
  for (const HeldTable* held : {&recipe.lora.embedding, &recipe.lora.head}) {
    for (const Token token : held->tokens) needed = std::max(needed, Index{token} + 1);
  }
  if (needed == stored || !has_tokenizer(recipe.adapter)) return stored;
  const Index size = read_tokenizer_files(recipe.adapter, model_folder).tokenizer.size();
  return std::max(stored, std::min(needed, size));
}

}  // namespace

NewRows NewRows::find(const Recipe& recipe, const Path& model_folder, Index configured) {
  const Index stored =
      recipe.lora.embedding.is_whole
          ? AdapterWeights(recipe.adapter, recipe.adapter_checkpoint).embedding_rows()
          : configured;
  NewRows rows{stored, stored, size_for_adapter(recipe, model_folder, stored)};
  Index first = stored;
  Index end = rows.vocabulary;
  if (!recipe.added_tokens.empty()) {
    const Path folder = recipe.format.encoding.tokenizer_in(model_folder);
    if (!has_tokenizer(folder))
      throw InputError(fmt::format("--add-tokens: {} has no tokenizer", folder.string()));
    const TokenizerFiles files = read_tokenizer_files(folder, model_folder, recipe.added_tokens);
    for (const std::string& spelling : recipe.added_tokens) {
      rows.named.push_back(files.tokenizer.id_of(spelling).value());
      end = std::max(end, Index{rows.named.back()} + 1);
    }
    rows.known = std::min(stored, files.own_size);
    rows.vocabulary = end;
    // An adapter that grew the tables but brings no tokenizer has trained the rows that it added.
    const bool has_trained_them = stored > configured && folder == model_folder;
    if (!has_trained_them) first = rows.known;
    if (end == stored) end = std::min(stored, files.tokenizer.size());
  }
  if (end - first > Index{1} << 20) {
    throw InputError(fmt::format("the tokenizer has ids up to {}, but the model has only {} tokens",
                                 end - 1, stored));
  }
  for (Index token = first; token < end; ++token) rows.tokens.push_back(static_cast<Token>(token));
  return rows;
}

void NewRows::read(const TensorSpec& table, Index first, std::span<float> values,
                   const ReadStored& read_stored) const {
  const Index width = table.columns();
  const Index count = std::clamp<Index>(stored * width - first, 0, std::ssize(values));
  if (count > 0) read_stored(first, values.first(count));
  for (const Token token : tokens) {
    const Index start = token * width;
    const Index begin = std::max(start, first);
    const Index end = std::min(start + width, first + std::ssize(values));
    if (begin >= end) continue;
    std::vector<float>& mean = means[table.name];
    if (mean.empty()) mean = mean_row(known, width, read_stored);
    std::copy_n(&mean[begin - start], end - begin, &values[begin - first]);
  }
}

std::vector<std::string> NewRows::describe(const Recipe& recipe) const {
  std::vector<std::string> fresh;
  std::vector<std::string> old;
  for (std::size_t i = 0; i < named.size(); ++i) {
    const bool is_in_adapter = std::ranges::count(recipe.lora.embedding.tokens, named[i]) > 0;
    (std::ranges::binary_search(tokens, named[i]) && !is_in_adapter ? fresh : old)
        .push_back(fmt::format("{} is {}", recipe.added_tokens[i], named[i]));
  }
  std::vector<std::string> lines;
  if (!fresh.empty()) {
    lines.push_back(fmt::format(
        "new tokens: {:.300}; their rows start from {}, and the vocabulary {} {}",
        fmt::to_string(fmt::join(fresh, ", ")),
        recipe.random_init ? "random values" : fmt::format("the mean of the first {}", known),
        vocabulary > stored ? "grows to" : "stays at", vocabulary));
  }
  if (!old.empty()) {
    lines.push_back(fmt::format("the model has these tokens already, and keeps their rows: {:.300}",
                                fmt::to_string(fmt::join(old, ", "))));
  }
  return lines;
}

}  // namespace lockstep
