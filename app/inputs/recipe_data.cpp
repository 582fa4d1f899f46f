#include "app/inputs/recipe_data.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "app/inputs/class_labels.hpp"
#include "app/terminal/console.hpp"
#include "app/terminal/stop_signals.hpp"
#include "io/data/held_out.hpp"
#include "io/data/labels.hpp"

namespace lockstep {
namespace {

std::string about_left_out(const DatasetCounts& counts, const std::string& reason) {
  const auto first = counts.first_left_out.find(reason);
  return fmt::format("{} records are left out: {}{}", counts.left_out.at(reason), reason,
                     first == counts.first_left_out.end() ? "" : "; the first is " + first->second);
}

void describe_feedback(const char* name, const Dataset& data) {
  if (data.feedback() == Feedback::pairs) say(fmt::format("{}: each example is a pair", name));
  if (data.feedback() != Feedback::labels && data.feedback() != Feedback::scores) return;
  std::vector<float> values(data.examples());
  for (Index number = 0; number < data.examples(); ++number)
    values[number] = data.remarks(number).value().value;
  const auto [lowest, highest] = std::ranges::minmax(values);
  say(data.feedback() == Feedback::scores
          ? fmt::format("{}: scores from {} to {}", name, lowest, highest)
          : fmt::format("{}: {} desirable and {} undesirable answers", name,
                        std::ranges::count(values, 1.0F), std::ranges::count(values, 0.0F)));
}

Dataset read_dataset(const DataReader& reader, const char* option, const std::vector<Path>& files,
                     Index enough) {
  Dataset dataset = reader.read(files, enough);
  if (dataset.rows() > 0) return dataset;
  std::string message = fmt::format("{}: {} has no rows", option, files.front().string());
  for (const auto& entry : dataset.counts().left_out)
    message += "; " + about_left_out(dataset.counts(), entry.first);
  throw InputError(message);
}

Dataset read_training_data(const DataReader& reader, const Recipe& recipe, Index enough) {
  if (recipe.sources.empty()) return read_dataset(reader, "--data", recipe.data, enough);
  std::vector<Dataset> sources;
  std::vector<Path> names;
  for (const DataEntry& source : recipe.sources) {
    sources.push_back(read_dataset(reader, "--data", source.files, enough));
    names.emplace_back(source.name);
  }
  return Dataset::mixed(sources, names, recipe.data_weights);
}

void require_trainable(const Dataset& dataset, const char* option, const Recipe& recipe) {
  if (dataset.counts().targets + dataset.counts().prompts == 0) {
    throw InputError(fmt::format("{}: none of the {} rows has a target within --seq-len {}", option,
                                 dataset.examples(), recipe.seq_len));
  }
  for (const Dataset::Section& source : dataset.sections()) {
    if (!source.counts || source.counts->targets + source.counts->prompts > 0) continue;
    throw InputError(fmt::format("{}: none of the {} rows of {} has a target within --seq-len {}",
                                 option, source.examples, source.path.string(), recipe.seq_len));
  }
  if (recipe.micro_batch_tokens > 0) return;
  const Index tokens = dataset.largest_batch(recipe.micro_batch).tokens;
  if (tokens > std::numeric_limits<std::int32_t>::max()) {
    throw InputError(
        fmt::format("--micro-batch: expected under 2^31 tokens in a pass, found {}", tokens));
  }
}

}  // namespace

DataReader data_reader(const Recipe& recipe, const Path& model_folder, const Model& model) {
  return {model_folder,
          {.vocabulary = model.vocabulary,
           .max_length = recipe.seq_len,
           .max_prompt_length = recipe.max_prompt_len,
           .classifies = has_classifier_head(recipe.task),
           .forbidden_targets = model.forbidden_targets,
           .cuts_both = recipe.cuts_both,
           .follows_first_release = recipe.format.encoding.follows_first_release,
           .task = recipe.task,
           .has_encoder = recipe.task == Task::reward && !model.classifies_by_last_token,
           .accepts_prompts = recipe.task == Task::distill && recipe.on_policy == 1},
          recipe.format,
          recipe.reading_threads,
          throw_if_stopping,
          recipe.reading_ranks != nullptr ? *recipe.reading_ranks : ReadingRanks::alone()};
}

RecipeData RecipeData::glance(const Recipe& recipe, const ModelFolder& source, Index enough) {
  const DataReader reader = data_reader(recipe, source.path, source.model);
  RecipeData data{read_training_data(reader, recipe, enough), {}};
  data.chat = recipe.trains ? ChatTokens::find(recipe, source, reader, data.train)
                            : ChatTokens{recipe.format.encoding};
  if (!recipe.eval_data.empty()) {
    data.eval = read_dataset(reader, "--eval-data", recipe.eval_data, enough);
    SeenFeedback(data.train.seen_feedback()).add(data.eval->seen_feedback());
  }
  if (recipe.task == Task::classify) {
    data.label_names = assign_classes(recipe, source, data.train, data.eval);
  }
  const bool follows_first_release = recipe.format.encoding.follows_first_release;
  if (recipe.eval_fraction > 0) {
    data.eval = hold_out(data.train, recipe.eval_fraction, recipe.seed, follows_first_release,
                         reader.ranks());
  }
  if (!follows_first_release && (data.eval || !recipe.trains)) {
    (data.eval ? data.eval.value() : data.train).divide_by_file();
  }
  if (data.chat.closing && recipe.closes_chats && recipe.task != Task::grpo)
    data.train.close_answers_with(*data.chat.closing, recipe.seq_len);
  if (recipe.pack) data.train.pack(recipe.seq_len);
  if (recipe.pack && data.eval) data.eval->pack(recipe.seq_len);
  return data;
}

RecipeData RecipeData::read(const Recipe& recipe, const ModelFolder& source) {
  RecipeData data = glance(recipe, source, std::numeric_limits<Index>::max());
  require_trainable(data.train, "--data", recipe);
  if (data.eval) {
    require_trainable(*data.eval, recipe.eval_fraction > 0 ? "--eval-fraction" : "--eval-data",
                      recipe);
  }
  return data;
}

std::vector<Prompt> read_prompts(const Recipe& recipe, const Path& model_folder,
                                 const Model& model) {
  return data_reader(recipe, model_folder, model).read_prompts(recipe.data);
}

std::vector<Prompt> read_eval_prompts(const Recipe& recipe, const Path& model_folder,
                                      const Model& model, const Dataset& eval) {
  return data_reader(recipe, model_folder, model)
      .read_prompts(recipe.eval_fraction > 0 ? recipe.data : recipe.eval_data,
                    eval.held_out_records());
}

void describe_counts(const char* name, Index examples, const DatasetCounts& counts,
                     const std::vector<std::string>& notes, const Recipe& recipe) {
  if (recipe.task == Task::grpo) {
    say(fmt::format("{}: {} prompts, {} tokens, at most {} in one", name, examples, counts.tokens,
                    counts.longest_row));
  } else {
    say(fmt::format(
        "{}: {} examples, {} tokens, {} targets; {} rows cut to {} tokens, {} without a target",
        name, examples, counts.tokens, counts.targets, counts.cut_rows, recipe.seq_len,
        counts.rows_without_target));
    if (counts.prompts > 0)
      say(fmt::format("{}: {} examples are prompts with no answer", name, counts.prompts));
  }
  constexpr std::size_t most_notes = 8;
  std::array<std::size_t, 2>
      seen{};  // Warnings are counted apart, so that no other note hides one.
  for (const std::string& note : notes) {
    if (++seen[note.starts_with("warning") ? 1 : 0] <= most_notes) say(note);
  }
  if (std::max(seen[0], seen[1]) > most_notes) {
    say(fmt::format("and so on, in {} notes about files, {} of them warnings", notes.size(),
                    seen[1]));
  }
  if (counts.is_estimated) {
    say(fmt::format(
        "{}: all but the count of examples are estimates, from samples of the token files", name));
  }
  if (counts.further_rows > 0) {
    say(fmt::format("{}: texts of more than {} tokens go on in {} further examples", name,
                    recipe.seq_len, counts.further_rows));
  }
  for (const auto& entry : counts.left_out)
    say(fmt::format("{}: {}", name, about_left_out(counts, entry.first)));
  if (recipe.max_prompt_len > 0) {
    say(fmt::format("{}: {} prompts cut to {} tokens", name, counts.cut_prompts,
                    recipe.max_prompt_len));
  }
  if (counts.rows_without_target > 0) {
    say(fmt::format("warning: {} rows have no target and add nothing; the first is {}",
                    counts.rows_without_target, counts.first_without_target));
  }
}

void describe_chat_tokens(const ChatTokens& chat, const Recipe& recipe) {
  if (!recipe.lora.tokens.empty()) {
    say(fmt::format("the embedding and head rows of these tokens train with the adapter: {}",
                    fmt::join(recipe.lora.tokens, ", ")));
  }
  if (!chat.closing || !recipe.closes_chats || recipe.task == Task::grpo) return;
  say(fmt::format("in training, the model's end token {} follows each chat, since {}",
                  *chat.closing,
                  chat.end ? "transformers takes an adapter's end tokens from its base model"
                           : "the template ends answers with no special token (if it spells one "
                             "out, give that to --add-tokens)"));
}

void describe_data(const char* name, const Dataset& data, const Recipe& recipe,
                   const Model& model) {
  const DatasetCounts& counts = data.counts();
  describe_counts(name, data.examples(), counts, data.notes(), recipe);
  describe_feedback(name, data);
  if (recipe.pack) {
    say(fmt::format("{}: packed into {} rows, {:.1f}% full", name, data.rows(),
                    100.0 * counts.tokens / static_cast<double>(data.rows() * recipe.seq_len)));
  }
  if (recipe.task == Task::classify && !data.is_held_out() && !data.seen_labels().empty()) {
    say(fmt::format("{}: labels {:.300}", name,
                    fmt::to_string(fmt::join(sorted_labels(data.seen_labels()), ", "))));
  }
  if (counts.longest_row > model.max_positions) {
    say(fmt::format("warning: rows have up to {} tokens, but max_position_embeddings is {}",
                    counts.longest_row, model.max_positions));
  }
}

}  // namespace lockstep
