#include "app/inputs/model_source.hpp"

#include <fmt/core.h>

#include "app/inputs/quantization.hpp"
#include "io/chat/text_encoder.hpp"
#include "io/examples/token_files.hpp"
#include "io/text/text.hpp"
#include "parallel/engine/weight_storage.hpp"

namespace lockstep {
namespace {

bool has_classifier(const Json& config) {
  const std::vector<std::string> classes = Config(config).texts("architectures");
  return !classes.empty() && classes.front().ends_with("ForSequenceClassification");
}

/// Without the rows that LoRA trains, whose tokens may lie beyond it.
Index vocabulary_in(const ModelFolder& source, Task task) {
  return reading_json(source.path / "config.json",
                      [&] { return build_model(source.config, {task}).vocabulary; });
}

void grow_vocabulary(Json& config, const NewRows& rows) {
  if (rows.vocabulary == rows.stored) return;
  config["vocab_size"] = rows.vocabulary;
  // Counted from the end it would become a new token, whose embedding then gets no gradient.
  const Json padding = field_of(config, "pad_token_id");
  if (padding.is_number_integer() && padding < 0)
    config["pad_token_id"] = padding.get<Index>() + rows.stored;
}

/// An adapter's text was read with the files beside it, and a token file's with its own template.
void follow_earlier_formats(Recipe& recipe) {
  RecordFormat& format = recipe.format;
  if (!recipe.adapter.empty() && recipe.adapter_brings_all) {
    const Path template_file = Path(recipe.adapter) / "chat_template.jinja";
    if (has_tokenizer(recipe.adapter)) {
      format.encoding.tokenizer_folder = recipe.adapter;
    } else if (!format.encoding.names_template() && is_present(template_file)) {
      format.encoding.template_text = with_plain_line_ends(read_text(template_file));
    }
  }
  if (format.encoding.chat_template != "auto" && !std::ranges::all_of(recipe.data, is_token_file))
    return;
  const std::optional<PreparedHeader> header = first_prepared_header(recipe.data);
  if (header && !header->template_text.empty())
    format.encoding.template_text = header->template_text;
}

}  // namespace

std::vector<std::string> classifier_labels(const Json& config) {
  std::vector<std::string> names;
  if (config.value("architectures", Json()).dump().find("ForSequenceClassification") ==
      std::string::npos) {
    return names;
  }
  // transformers leaves out the names of two classes that have none of their own.
  const Json by_number = config.value("id2label", Json());
  const auto count = by_number.is_null() ? config.value("num_labels", 2) : std::ssize(by_number);
  for (Index number = 0; number < std::min<Index>(count, 1 << 20); ++number) {
    const Json name = by_number.is_null() ? Json(fmt::format("LABEL_{}", number))
                                          : by_number.at(std::to_string(number));
    names.push_back(name.is_string() ? name.get<std::string>() : name.dump());
  }
  return names;
}

std::optional<PreparedHeader> first_prepared_header(const std::vector<Path>& data) {
  for (const Path& file : data) {
    if (!is_token_file(file) || !is_hdf5_file(file)) continue;
    PreparedHeader header = PreparedHeader::read(file);
    if (header.tokenizer) return header;
  }
  return std::nullopt;
}

ModelFolder ModelFolder::read(Recipe& recipe, const Slicing& slicing) {
  const Path folder = in_context("--model", [&] { return recipe.find_folder(); });
  ModelFolder source{folder, read_json_object(folder / "config.json"), {}, false};
  source.has_trained_head =
      reading_json(folder / "config.json", [&] { return has_classifier(source.config); });
  source.slicing = slicing;
  follow_earlier_formats(recipe);
  resolve_quantization(recipe, source.config);
  recipe.format.encoding.added_tokens = recipe.added_tokens;
  source.new_rows = NewRows::find(recipe, folder, vocabulary_in(source, recipe.task));
  if (recipe.lora.embedding.is_whole)
    text_part_of(source.config)["vocab_size"] = source.new_rows.stored;
  grow_vocabulary(text_part_of(source.config), source.new_rows);
  if (recipe.lora.rank > 0 && recipe.trains) {
    // An adapter that lacked a new row would leave it to chance when PEFT loads it.
    recipe.train_rows_of(source.new_rows.tokens);
    if (recipe.chooses_tokens) recipe.train_rows_of(source.new_rows.named);
  }
  source.masked_tokens = recipe.masked_tokens;
  source.rebuild(recipe);
  const Model& model = source.model;
  if (slicing.owners > 1 && !model.routing) {
    throw InputError(fmt::format("--expert-ranks: expected 1, since {} has no experts, found {}",
                                 recipe.model, slicing.owners));
  }
  if (recipe.seq_len == 0) recipe.seq_len = std::clamp<Index>(model.max_positions, 2, 2048);
  if (model.has_position_limit && recipe.seq_len > model.max_positions) {
    throw InputError(
        fmt::format("--seq-len: expected at most the {} positions that {} has learned, found {}",
                    model.max_positions, recipe.model, recipe.seq_len));
  }
  recipe.has_padding = model.unscored_token >= 0;
  return source;
}

Model ModelFolder::build(const Recipe& recipe) const {
  return reading_json(path / "config.json", [&] {
    return build_model(
        config,
        {recipe.task, recipe.task == Task::reward ? 1 : labels, has_trained_head, recipe.drops,
         recipe.lora, has_own_pooler, recipe.router_loss, slicing, recipe.post, masked_tokens,
         recipe.task == Task::dpo || recipe.task == Task::grpo || recipe.shares_prefixes});
  });
}

void ModelFolder::follow_data(const Recipe& recipe) {
  if (!recipe.lora.tokens.empty() || is_post_training(recipe.task)) rebuild(recipe);
}

void ModelFolder::settle_storage(const Recipe& recipe, const SafetensorsReader* weights) {
  if (recipe.quantizes == true) mark_quantized(model, config, weights);
  group_by_storage(model, recipe.optimization());
}

void ModelFolder::set_labels(const Recipe& recipe, std::vector<std::string> names) {
  if (!has_classifier_head(recipe.task)) return;
  if (recipe.task == Task::reward) {
    names = {"LABEL_0"};
    config["problem_type"] = "regression";
  }
  labels = std::ssize(names);
  rebuild(recipe);
  if (!recipe.skips_padding) model.unscored_token = -1;
  config["architectures"] = Json::array({model.class_name});
  config["id2label"] = config["label2id"] = Json::object();
  config.erase("num_labels");
  for (std::size_t label = 0; label < names.size(); ++label) {
    config["id2label"][std::to_string(label)] = names[label];
    config["label2id"][names[label]] = label;
  }
}

}  // namespace lockstep
