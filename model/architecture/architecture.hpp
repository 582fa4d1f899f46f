#pragma once

#include <string>

#include "model/architecture/block_spec.hpp"
#include "model/model.hpp"

namespace lockstep {

/// Modules as transformers names them, after `base`. A model lacks those that are empty. The
/// defaults are Llama's.
struct ModuleNames {
  std::string base = "model.";  ///< Checkpoints without a head leave it out.
  std::string tokens = "embed_tokens";
  std::string positions = {}, token_types = {}, embedding_norm = {};
  std::string embedding_projection = {};
  std::string blocks = "layers.";
  std::string final_norm = "norm";
  std::string head_inner = {};
  std::string classifier = "score";   ///< Not under `base`.
  std::string classifier_inner = {};  ///< Likewise. It is new whenever the classifier is.
};

/// A transformer, described. Each file of `families/` reads one from a `config.json`.
struct Architecture {
  std::string family;  ///< What its classes in transformers start with.
  std::string language_model =
      "ForCausalLM";  ///< The rest of that one's name; an encoder has none.
  std::string classifier = "ForSequenceClassification";
  bool has_known_classifier = true;  ///< transformers has that class.
  std::string headless = "Model";
  ModuleNames names = {};
  FileForm file_form = {};
  std::vector<std::string> ignored_names = {"*rotary_emb.inv_freq"};
  bool may_be_mxfp4 = false;
  bool may_have_own_code = false;  ///< Its published folders name code that computes the same.

  Index vocabulary = 0;
  Index hidden = 0;
  Index max_positions = 0;

  Index embedding_width = 0;  ///< If there is an `embedding_projection`.
  Token padding_token = -1;
  Index first_position_row = 0;
  bool padding_has_no_position = false;
  Index token_types = 0;
  bool tells_texts_apart = true;  ///< By those types.
  double embedding_factor = 1;
  double embedding_dropout = 0;
  Index per_layer_width = 0;  ///< Of a second embedding for each block.
  Index per_layer_vocabulary = 0;

  std::vector<BlockSpec> blocks = {};
  std::vector<Rotary> rotaries = {};
  NormSpec norm = {};  ///< For the embedding and the head.
  bool stores_inputs_first = false;

  double classifier_dropout = 0;
  bool is_tied = false;
  double logit_factor = 1;
  double logit_cap = 0;
  double balance_weight = 0;
  std::vector<std::pair<Token, Token>> dummy_tokens = {};  ///< First and last of each stretch.

  double deviation = 0.02;
  double output_deviation_factor = 1;  ///< For the layers that write to the residual stream.

  bool is_encoder() const { return language_model.empty(); }
};

Model assemble(const Architecture& architecture, const ModelChoices& choices);

}  // namespace lockstep
