#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "app/import/llama_factory_columns.hpp"
#include "io/text/json.hpp"
#include "io/weights/hub_cache.hpp"

namespace lockstep {
namespace {

/// Finds the files of datasets, and the fields to read in them, through dataset_info.json.
class FactoryDatasets {
 public:
  FactoryDatasets(ForeignSettings& from, Translation& to, FactoryStage stage)
      : from_(from),
        to_(to),
        stage_(stage),
        masks_history_(from.flag("mask_history") == true),
        index_(find_from(from.path(),
                         Path(from.text("dataset_dir").value_or("data")) / "dataset_info.json")) {}

  void translate(const char* key, const char* option) {
    const std::optional<std::string> names = from_.text(key);
    if (!names) return;
    std::error_code unreadable;
    const Json entries =
        is_regular_file(index_, unreadable) ? read_json_object(index_) : Json::object();
    std::vector<std::string> files;
    std::string missing;
    for (const std::string& name : split_at_commas(*names)) {
      std::string file;
      try {
        if (entries.contains(name)) file = reading_json(name, [&] { return add(entries[name]); });
      } catch (const InputError& error) {
        return from_.refuse(key, error.what());
      }
      if (file.empty()) missing = name;
      files.push_back(file);
    }
    if (missing.empty()) return to_.set_all(option, files, key);
    to_.warn(fmt::format("{} names no file for the {} {}, so give all its files with --{}",
                         index_.string(), key, missing, option));
  }

  void translate_columns() {
    if (masks_history_ && (roles_.empty() || stage_ != FactoryStage::sft)) {
      return from_.refuse("mask_history", "it needs chats whose columns dataset_info.json gives");
    }
    if (roles_.empty()) return;
    const auto& first = roles_.front().fields;
    if (std::ranges::all_of(roles_, [&](const auto& each) { return each.fields == first; })) {
      return set_for_all_files(first);
    }
    std::vector<std::string> entries;
    entries.reserve(roles_.size());
    for (const ColumnRoles& roles : roles_) {
      if (roles.files.empty()) {
        return from_.refuse("dataset", "their columns differ, so each needs a file_name");
      }
      if (std::ranges::count(entries, roles.spelled()) == 0) entries.push_back(roles.spelled());
    }
    to_.set_all("columns", entries, source);
  }

 private:
  static constexpr const char* source = "dataset_info.json";

  Path file_of(const Json& entry) const {
    return absolute(index_).parent_path() / entry.at("file_name").get<std::string>();
  }

  /// The name that it has in the Hugging Face cache, or else an empty one.
  std::string name_on_hub(const Json& entry) const {
    // --max-examples would apply to each of its files.
    if (entry.contains("folder") || to_.find("max-examples")) return "";
    const std::string split = entry.value("split", "train");
    if (split.find_first_of("[+") != std::string::npos) {
      throw InputError("it has a split that is a slice or a sum");
    }
    const std::string subset = entry.value("subset", "");
    return fmt::format("{}:{}{}{}", entry.at("hf_hub_url").get<std::string>(), subset,
                       subset.empty() ? "" : ":", split);
  }

  /// Returns what `--data` calls it, which is empty if the user must say.
  std::string add(const Json& entry) {
    ColumnRoles& roles = roles_.emplace_back(roles_in_llama_factory(entry, stage_, masks_history_));
    if (entry.contains("hf_hub_url")) return name_on_hub(entry);
    for (const char* elsewhere : {"ms_hub_url", "om_hub_url", "script_url", "cloud_file_name"}) {
      if (entry.contains(elsewhere)) return "";
    }
    roles.files = entry.value("file_name", "");
    if (roles.files.empty()) return "";
    if (entry.value("split", "train") != "train")
      throw InputError("it has a split, and is a local file");
    std::error_code unreadable;
    if (to_.find("max-examples") && is_directory(file_of(entry), unreadable)) {
      throw InputError("it is a folder, and max_samples would apply to each of its files");
    }
    return file_of(entry);
  }

  void set_for_all_files(const std::map<std::string, std::string>& fields) {
    if (fields.size() == 1 && fields.contains("text")) {
      to_.set("text-field", fields.at("text"), source);
    } else {
      to_.set("columns", ColumnRoles{"", fields}.spelled(), source);
    }
  }

  ForeignSettings& from_;
  Translation& to_;
  FactoryStage stage_;
  bool masks_history_;
  Path index_;
  std::vector<ColumnRoles> roles_;  ///< By dataset. One that is no local file has no `files`.
};

bool is_listed(const std::string& name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

/// False also for a model that is not on this host.
bool lacks_chat_template(const std::string& model) {
  try {
    const Path folder = find_model(model);
    return !is_present(folder / "chat_template.jinja") &&
           field_of(read_json_object(folder / "tokenizer_config.json"), "chat_template").is_null();
  } catch (const InputError&) {
    return false;
  }
}

void translate_template(ForeignSettings& from, Translation& to) {
  const std::optional<std::string> name = from.text("template");
  if (!name) return;
  if (name == "alpaca" || name == "chatml") return to.set("template", name, "template");
  if (name == "empty" || name == "vanilla") return to.set("template", "none", "template");
  const std::string remedy = "; remove the key, and give --template a Jinja file or another model";
  if (is_listed(*name, {"default", "vicuna", "fewshot", "chatml_de"})) {
    return from.refuse("template", "it is LLaMA-Factory's own" + remedy);
  }
  if (lacks_chat_template(to.find("model").value_or(""))) {
    return from.refuse("template", "the model has no chat template to stand in for it" + remedy);
  }
  to.set("template", "auto", "template");
  to.warn(
      fmt::format("the model's own chat template stands in for LLaMA-Factory's template {}; "
                  "'prepare --show-as text' shows it",
                  *name));
}

/// By default LLaMA-Factory, like Lockstep, makes an answer's reasoning a target.
void translate_thinking(ForeignSettings& from, Translation& to) {
  const std::string name = from.text("template").value_or("");
  const bool never_reasons =
      name.ends_with("_nothink") ||
      is_listed(name, {"alpaca", "empty", "chatml", "llama2", "llama2_zh", "llama3", "mistral",
                       "mistral_small", "ministral", "olmo", "phi", "phi_small", "phi4",
                       "phi4_mini", "qwen", "smollm", "smollm2", "yi", "zephyr"});
  if (never_reasons) return from.ignore({"enable_thinking"});
  const std::optional<bool> thinks = from.flag("enable_thinking");
  // Unlike any other null, this one is not the default.
  if (from.has("enable_thinking") && !thinks) {
    from.refuse("enable_thinking", "to choose for each record, give records that field");
  }
  if (thinks != false) return;
  to.set("template-args", R"({"enable_thinking": false})", "enable_thinking");
  to.warn("reasoning that the answers hold is not removed here, despite enable_thinking");
}

void translate_special_tokens(ForeignSettings& from, Translation& to) {
  const char* key = "split_special_tokens";
  const bool splits = from.flag(key) == true;
  to.set("parse-special-tokens", !splits, from.has(key) ? key : Translation::by_default);
  if (splits && !is_listed(to.find("template").value_or(""), {"alpaca", "none"})) {
    to.warn("the tokens that frame each example stay whole here, despite split_special_tokens");
  }
}

void translate_new_tokens(ForeignSettings& from, Translation& to) {
  for (const char* key : {"add_special_tokens", "new_special_tokens"}) {
    if (const std::optional<std::string> tokens = from.text(key); tokens && !tokens->empty()) {
      to.set("add-tokens", fmt::to_string(fmt::join(split_at_commas(*tokens), ",")), key);
    }
  }
  if (to.find("add-tokens")) from.ignore({"resize_vocab"});
}

void translate_mixing(ForeignSettings& from, Translation& to) {
  const std::optional<std::string> strategy =
      from.choice("mix_strategy",
                  {{"concat", ""}, {"interleave_under", "draws"}, {"interleave_over", "draws"}});
  const std::size_t sources = split_at_commas(from.text("dataset").value_or("")).size();
  if (strategy != "draws" || sources < 2) return from.ignore({"interleave_probs"});
  const std::optional<std::string> given = from.text("interleave_probs");
  const std::vector<std::string> weights =
      given ? split_at_commas(*given) : std::vector<std::string>(sources, "1");
  const std::string joined = fmt::to_string(fmt::join(weights, ","));
  if (weights.size() != sources) {
    return from.refuse("interleave_probs", "expected one for each dataset");
  }
  if (!to.find("data")) return to.warn(fmt::format("give --data-weights {} with --data", joined));
  to.set("data-weights", joined, given ? "interleave_probs" : "mix_strategy");
  if (from.number("max_steps") > 0) return;
  to.warn("an epoch of a mixture has another length here, so set --steps to match the job's");
}

void translate_rows(ForeignSettings& from, FactoryStage stage, Translation& to) {
  const bool pretrains = stage == FactoryStage::pt;
  const bool is_neat = from.flag("neat_packing") == true;
  const std::optional<bool> packs = is_neat ? true : from.flag("packing");
  if (is_neat) from.ignore({"packing"});
  // Asking for packing costs a row one token there.
  const Index length = from.count("cutoff_len").value_or(2048) - (packs == true ? 1 : 0);
  to.set("seq-len", length, from.has("cutoff_len") ? "cutoff_len" : Translation::by_default);
  if (!pretrains && stage != FactoryStage::rm) to.assume("cut", "both");
  if (!packs.value_or(pretrains) || learns_from_feedback(stage)) return;
  to.set("pack", true, is_neat ? "neat_packing" : packs ? "packing" : "stage");
  if (!is_neat) to.warn("packed examples do not attend to each other here");
}

}  // namespace

void translate_llama_factory_data(ForeignSettings& from, FactoryStage stage, Translation& to) {
  to.set("max-examples", from.count("max_samples"), "max_samples");
  FactoryDatasets datasets(from, to, stage);
  datasets.translate("dataset", "data");
  datasets.translate("eval_dataset", "eval-data");
  datasets.translate_columns();
  translate_mixing(from, to);
  const double held_out = from.number("val_size").value_or(0);
  if (held_out >= 1) from.refuse("val_size", "expected a share of the data, under 1");
  if (held_out > 0) to.set("eval-fraction", held_out, "val_size");
  if (stage == FactoryStage::pt) {
    from.ignore({"template", "enable_thinking"});
  } else {
    translate_template(from, to);
    translate_thinking(from, to);
  }
  translate_special_tokens(from, to);
  translate_new_tokens(from, to);
  translate_rows(from, stage, to);
}

}  // namespace lockstep
