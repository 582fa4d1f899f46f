#include "io/tokenizer/families.hpp"

#include <fmt/core.h>

#include <map>

#include "io/tokenizer/framing.hpp"

namespace lockstep::tokenizing {
namespace {

bool setting(const Json& settings, const char* key, bool usual) {
  const Json value = settings.value(key, Json());
  if (value.is_null()) return usual;
  if (value.is_boolean()) return value.get<bool>();
  throw InputError(fmt::format("{}: expected true or false, found {}", key, excerpt(value)));
}

Json in_bars(const std::vector<std::string>& names, Index first) {
  Json tokens = Json::array();
  for (const std::string& name : names) {
    tokens.push_back({{"id", first++}, {"content", "<|" + name + "|>"}, {"special", true}});
  }
  return tokens;
}

/// Contractions, words, numbers, symbols and white space, as GPT-4's and later vocabularies cut
/// them.
std::string newer_words(std::string_view number, std::string_view last_space = "") {
  return fmt::format(
      R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*)"
      R"(|{}\s*[\r\n]+|\s+(?!\S)|\s+)",
      number, last_space);
}

/// Qwen3.5 keeps combining marks with their letters.
constexpr const char* words_with_marks =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N})"
    R"(| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

}  // namespace

Family family_of(const Json& settings, const Json& config) {
  static const std::map<std::string, Family, std::less<>> families{
      {"GPT2", Family::gpt2},
      {"gpt2", Family::gpt2},
      {"opt", Family::gpt2},
      {"GPTNeoX", Family::gpt_neox},
      {"gpt_neox", Family::gpt_neox},
      {"olmo", Family::gpt_neox},
      {"olmoe", Family::gpt_neox},
      {"Qwen2", Family::qwen2},
      {"qwen2", Family::qwen2},
      {"qwen3", Family::qwen2},
      {"qwen3_moe", Family::qwen2},
      {"qwen3_next", Family::qwen2},
      {"Qwen3_5", Family::qwen3_5},
      {"qwen3_5", Family::qwen3_5},
      {"qwen3_5_text", Family::qwen3_5},
      {"qwen3_5_moe", Family::qwen3_5},
      {"Roberta", Family::roberta},
      {"roberta", Family::roberta},
      {"Bert", Family::bert},
      {"DistilBert", Family::bert},
      {"bert", Family::bert},
      {"Llama", Family::llama},
      {"LLaMA", Family::llama},
      {"Gemma", Family::gemma},
      {"gemma2", Family::gemma},
      {"gemma3", Family::gemma},
      {"gemma3_text", Family::gemma},
      {"Phi3Small", Family::phi3_small},
      {"phi3small", Family::phi3_small}};
  Json named = settings.value("tokenizer_class", Json());
  if (!named.is_string()) named = config.value("model_type", Json());
  const std::string name = named.is_string() ? named.get<std::string>() : "";
  const auto found = families.find(name.substr(0, name.find("Tokenizer")));
  return found == families.end() ? Family::other : found->second;
}

Json usual_special_tokens(Family family) {
  constexpr const char* end = "<|endoftext|>";
  switch (family) {
    case Family::gpt2:
    case Family::phi3_small: return {{"bos_token", end}, {"eos_token", end}, {"unk_token", end}};
    case Family::gpt_neox:
      return {
          {"bos_token", end}, {"eos_token", end}, {"unk_token", end}, {"pad_token", "<|padding|>"}};
    case Family::qwen2:
    case Family::qwen3_5: return {{"eos_token", end}, {"unk_token", end}, {"pad_token", end}};
    case Family::roberta:
      return {{"bos_token", "<s>"},    {"cls_token", "<s>"},   {"eos_token", "</s>"},
              {"sep_token", "</s>"},   {"unk_token", "<unk>"}, {"pad_token", "<pad>"},
              {"mask_token", "<mask>"}};
    case Family::bert:
      return {{"cls_token", "[CLS]"},
              {"sep_token", "[SEP]"},
              {"unk_token", "[UNK]"},
              {"pad_token", "[PAD]"},
              {"mask_token", "[MASK]"}};
    case Family::llama:
      return {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}};
    case Family::gemma:
      return {{"bos_token", "<bos>"},
              {"eos_token", "<eos>"},
              {"unk_token", "<unk>"},
              {"pad_token", "<pad>"},
              {"mask_token", "<mask>"}};
    case Family::tekken:
      return {{"bos_token", "<s>"},
              {"eos_token", "</s>"},
              {"unk_token", "<unk>"},
              {"pad_token", "<pad>"}};
    default: return Json::object();
  }
}

Json words_then_bytes(const std::string& words, bool adds_prefix_space) {
  const Json split{{"type", "Split"},
                   {"pattern", {{"Regex", words}}},
                   {"behavior", "Isolated"},
                   {"invert", false}};
  const Json bytes{{"type", "ByteLevel"},
                   {"add_prefix_space", adds_prefix_space},
                   {"trim_offsets", false},
                   {"use_regex", false}};
  return {{"pre_tokenizer", {{"type", "Sequence"}, {"pretokenizers", {split, bytes}}}},
          {"decoder", bytes}};
}

Json byte_level_stages(Family family, const Json& settings) {
  const bool adds_prefix_space = setting(settings, "add_prefix_space", false);
  const bool is_qwen = family == Family::qwen2 || family == Family::qwen3_5;
  Json stages = words_then_bytes(
      family == Family::qwen3_5 ? words_with_marks : newer_words(R"(\p{N})"), adds_prefix_space);
  if (!is_qwen) {
    stages["pre_tokenizer"] = {{"type", "ByteLevel"}, {"add_prefix_space", adds_prefix_space}};
  }
  if (is_qwen || family == Family::gpt_neox) stages["normalizer"]["type"] = "NFC";
  return stages;
}

Json bert_stages(const Json& settings) {
  const bool lowers = setting(settings, "do_lower_case", true);
  return {{"normalizer",
           {{"type", "BertNormalizer"},
            {"lowercase", lowers},
            {"strip_accents", setting(settings, "strip_accents", lowers)},
            {"handle_chinese_chars", setting(settings, "tokenize_chinese_chars", true)}}},
          {"pre_tokenizer", {{"type", "BertPreTokenizer"}}},
          {"decoder", {{"type", "WordPiece"}}}};
}

Json metaspace_stages(Family family, const Json& settings) {
  const bool adds_prefix = family != Family::gemma && setting(settings, "add_prefix_space", true);
  const char* scheme = setting(settings, "legacy", false) ? "always" : "first";
  const Json steps{{{"type", "Replace"}, {"pattern", {{"String", metaspace}}}, {"content", " "}},
                   {{"type", "ByteFallback"}},
                   {{"type", "Fuse"}},
                   {{"type", "Strip"}, {"content", " "}, {"start", adds_prefix ? 1 : 0}}};
  return {{"normalizer", nullptr},
          {"pre_tokenizer",
           {{"type", "Metaspace"},
            {"replacement", metaspace},
            {"prepend_scheme", adds_prefix ? scheme : "never"},
            {"split", false}}},
          {"decoder", {{"type", "Sequence"}, {"decoders", steps}}}};
}

Json tiktoken_stages(Family family) {
  // tiktoken itself keeps the white space at the end of a text in one piece.
  const char* last_space = family == Family::phi3_small ? R"(\s++\z|)" : "";
  return words_then_bytes(newer_words(R"(\p{N}{1,3})", last_space), false);
}

Json phi3_small_tokens(Index first) {
  std::vector<std::string> names{"dummy_id_2", "endoftext",  "fim_prefix", "fim_middle",
                                 "fim_suffix", "system",     "user",       "assistant",
                                 "dummy_id_0", "dummy_id_1", "end"};
  for (int dummy = 3; dummy <= 86; ++dummy) {
    if (dummy == 12) names.emplace_back("endofprompt");
    names.push_back(fmt::format("dummy_id_{}", dummy));
  }
  return in_bars(names, first);
}

Json qwen_tokens(Index first) {
  constexpr int extras = 205;
  std::vector<std::string> names{"endoftext", "im_start", "im_end"};
  names.reserve(names.size() + extras);
  for (int extra = 0; extra < extras; ++extra) names.push_back(fmt::format("extra_{}", extra));
  return in_bars(names, first);
}

void override_description(Json& description, Family family, const Json& settings,
                          const Json& config) {
  const Json model_type = config.value("model_type", Json());
  const bool is_taken_as_written =
      model_type == "mistral" || model_type == "mixtral" || model_type == "phi3";
  if (family == Family::llama && !is_taken_as_written &&
      description.at("model").value("byte_fallback", Json()) == true) {
    description.update(metaspace_stages(family, settings));
  }
  Json& normalizer = description["normalizer"];
  if (family != Family::bert || normalizer.is_null() || normalizer.at("type") != "BertNormalizer") {
    return;
  }
  for (const auto& [key, field] : {std::pair{"do_lower_case", "lowercase"},
                                   {"strip_accents", "strip_accents"},
                                   {"tokenize_chinese_chars", "handle_chinese_chars"}}) {
    if (!settings.value(key, Json()).is_null()) normalizer[field] = setting(settings, key, false);
  }
}

const char* class_of(Family family) {
  switch (family) {
    case Family::gpt2: return "GPT2Tokenizer";
    case Family::gpt_neox: return "GPTNeoXTokenizer";
    case Family::qwen2: return "Qwen2Tokenizer";
    case Family::qwen3_5: return "Qwen3_5Tokenizer";
    case Family::roberta: return "RobertaTokenizer";
    case Family::bert: return "BertTokenizer";
    case Family::llama: return "LlamaTokenizer";
    case Family::gemma: return "GemmaTokenizer";
    default: return nullptr;
  }
}

bool depends_on_version(const Json& description, Family family, const Json& settings) {
  if (settings.contains("auto_map")) return false;
  // What Llama's class makes of a file also depends on the model's type.
  const Json named = field_of(settings, "tokenizer_class");
  if (named == "TokenizersBackend" || family == Family::llama) return true;
  if (family == Family::other) return !named.is_string();
  if (family == Family::bert || family == Family::gemma || family == Family::phi3_small)
    return false;
  if (family == Family::gpt_neox) {
    // This class drops the tokens that the file puts around a text.
    const Framing framing(field_of(description, "post_processor"));
    if (!framing.before_text().empty() || !framing.after_text().empty()) return true;
  }
  const auto outline = [](const Json& stages) {
    const Json cutting = field_of(stages, "pre_tokenizer");
    Json steps{field_of(field_of(stages, "normalizer"), "type"), field_of(cutting, "type")};
    for (const Json& step : field_of(cutting, "pretokenizers"))
      steps.push_back(field_of(step, "pattern"));
    return steps;
  };
  return outline(description) != outline(byte_level_stages(family, Json::object()));
}

Json usual_post_processor(Family family, const Json& settings, const Json& ids) {
  if (family == Family::bert || family == Family::roberta) {
    if (!ids.contains("cls_token") || !ids.contains("sep_token")) {
      throw InputError("the vocabulary lacks the cls_token or the sep_token");
    }
    return {{"type", family == Family::bert ? "BertProcessing" : "RobertaProcessing"},
            {"cls", {"", ids.at("cls_token")}},
            {"sep", {"", ids.at("sep_token")}}};
  }
  Json processor{{"type", "TemplateProcessing"}, {"special_tokens", Json::object()}};
  Json items;
  const auto add = [&](const std::string& role, int type) {
    const bool is_usual = family == Family::tekken && role == "bos_token";
    if (!ids.contains(role) || !setting(settings, ("add_" + role).c_str(), is_usual)) return;
    processor["special_tokens"][role]["ids"] = Json::array({ids.at(role)});
    items.push_back({{"SpecialToken", {{"id", role}, {"type_id", type}}}});
  };
  for (const int type : {0, 1}) {
    add("bos_token", type);
    items.push_back({{"Sequence", {{"id", type == 0 ? "A" : "B"}, {"type_id", type}}}});
    add("eos_token", type);
    processor[type == 0 ? "single" : "pair"] = items;
  }
  return processor;
}

}  // namespace lockstep::tokenizing
