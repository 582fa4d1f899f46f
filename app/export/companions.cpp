#include "app/export/companions.hpp"

#include <algorithm>

#include "app/adapter/adapter_config.hpp"
#include "app/export/base_export.hpp"
#include "app/recipe/recorded_recipe.hpp"
#include "io/chat/exported_tokenizer.hpp"
#include "io/weights/exported_config.hpp"

namespace lockstep {
namespace {

void describe_text(const TextEncoder& encoder, TokenizerUse use, const Model& model,
                   SmallFiles& files) {
  use.has_token_types = model.has_token_types;
  export_tokenizer(encoder, use, files);
  if (model.head_table < 0) return;
  // `generate` stops at the tokenizer's end token too.
  std::vector<Token> ends;
  for (const std::optional<Token>& end : {use.end, encoder.end_token()}) {
    if (end && *end < model.vocabulary) ends.push_back(*end);
  }
  name_end_tokens(files, ends);
}

Json trained_config(const Inputs& inputs) {
  Json config = inputs.config;
  if (scores_padding(inputs)) text_part_of(config)["pad_token_id"] = nullptr;
  return config;
}

SmallFiles model_files(const Inputs& inputs, Json config, DType dtype, bool is_whole) {
  const ChatTokens& chat = inputs.chat;
  config["architectures"] = Json::array({inputs.model.class_name});
  SmallFiles files =
      companion_files(inputs.model_folder, config, dtype, chat.encoding.tokenizer_folder);
  if (const auto encoder = encoder_if_any(inputs.model_folder, chat.encoding)) {
    const bool has_template =
        chat.has_chats || chat.encoding.names_template() || !chat.encoding.template_args.empty();
    const TokenizerUse use{.has_template = has_template,
                           .end = chat.end ? chat.end : chat.closing,
                           .is_beside_phi3 = is_whole && field_of(config, "model_type") == "phi3"};
    describe_text(*encoder, use, inputs.model, files);
  }
  return files;
}

void add_export_form(const Inputs& inputs, SmallFiles& files) {
  const ExportForm form = inputs.checkpoint ? ExportForm::of(*inputs.checkpoint)
                                            : ExportForm{form_in_use(inputs.model.file_form, {})};
  form.add_to(files);
}

/// The commit of a model in the hub's cache, whose branches may move on.
std::string commit_of(const Inputs& inputs) {
  const std::string name = inputs.model_folder.filename();
  const bool is_commit =
      name.size() == 40 && name.find_first_not_of("0123456789abcdef") == std::string::npos;
  return is_commit && inputs.model_folder != inputs.recipe.model ? name : inputs.recipe.revision;
}

void describe_quantized_base(const Inputs& inputs, SmallFiles& files) {
  const bool is_own = needs_own_base(inputs);
  const Json stored = bitsandbytes_settings(inputs.config);
  declare_quantization(files, is_own || stored.is_null()
                                  ? usual_quantization_config(inputs.recipe.precision)
                                  : stored);
}

}  // namespace

bool scores_padding(const Inputs& inputs) {
  if (!inputs.model.classifies_by_last_token || inputs.recipe.skips_padding) return false;
  const Json padding = field_of(text_part_of(inputs.config), "pad_token_id");
  return std::ranges::any_of(sample_of(inputs.data), [&](const Example& example) {
    return !example.ids.empty() && padding == example.ids.back();
  });
}

SmallFiles companions_of(const Inputs& inputs, DType dtype) {
  const Recipe& recipe = inputs.recipe;
  SmallFiles files = model_files(inputs, trained_config(inputs), dtype, recipe.lora.rank == 0);
  if (recipe.lora.rank > 0) {
    if (recipe.quantizes == true) describe_quantized_base(inputs, files);
    if (needs_own_base(inputs)) own_base_of(inputs, commit_of(inputs)).add_to(files);
    // Random weights are in no folder.
    const std::string base =
        recipe.random_init ? "" : recipe.to_json().at("model").get<std::string>();
    files[adapter_config_name] =
        AdapterConfig{recipe.lora, base, commit_of(inputs), recipe.task}.to_text(inputs.model);
  } else {
    add_export_form(inputs, files);
  }
  return files;
}

Json config_without_adapter(const Inputs& inputs) {
  const Model& model = inputs.model;
  Json config = trained_config(inputs);
  if (model.head_table >= 0) {
    config["tie_word_embeddings"] = model.head_table == model.embedding_table;
    text_part_of(config)["tie_word_embeddings"] = model.head_table == model.embedding_table;
  }
  return config;
}

SmallFiles merged_companions(const Inputs& inputs, DType dtype) {
  const Model& model = inputs.model;
  SmallFiles files = model_files(inputs, config_without_adapter(inputs), dtype, true);
  add_export_form(inputs, files);
  const std::vector<Token> ends = declared_end_tokens(inputs.recipe.adapter);
  if (model.head_table >= 0) name_end_tokens(files, ends);
  return files;
}

void upgrade_companions(SmallFiles& files, const Manifest& manifest, const Path& scratch) {
  if (!is_of_first_release(manifest.build) || !files.contains("config.json")) return;
  const Json recipe = field_of(manifest.identity, "recipe");
  const Task task = field_of(recipe, "task") == "classify" ? Task::classify : Task::language_model;
  Json config = portable_config(parse_object(files.at("config.json")));
  const Model model = build_model(config, {task});
  config["architectures"] = Json::array({model.class_name});
  files["config.json"] = config.dump(2) + "\n";

  // A template's file is among the companions.
  const Json choice = field_of(recipe, "template");
  const EncoderSettings encoding{.chat_template =
                                     choice == "none" || choice == "alpaca" ? choice : "auto"};
  const ScratchFolder folder(scratch);
  write_small_files(scratch, files);
  if (const auto encoder = encoder_if_any(scratch, encoding)) {
    const bool has_chats =
        task == Task::language_model && (choice != "auto" || recipe.contains("prompt-field"));
    describe_text(*encoder, {has_chats, has_chats ? end_of_answers(*encoder) : std::nullopt}, model,
                  files);
  }
}

}  // namespace lockstep
