#include "app/import/translation.hpp"
#include "io/json.hpp"

namespace lockstep {
namespace {

/// The field options that an entry of dataset_info.json needs, by name; an empty value is none.
std::map<std::string, std::string> field_options(const Json& entry, bool pretrains) {
  const Json columns = entry.value("columns", Json::object());
  const auto column = [&](const char* role, const char* usual) {
    const Json name = columns.value(role, Json(usual));
    return name.is_null() ? "" : name.get<std::string>();
  };
  for (const char* key : {"ranking", "num_samples", "images", "videos", "audios", "kto_tag"}) {
    if (entry.contains(key) || columns.contains(key))
      throw InputError(fmt::format("it has {}", key));
  }
  std::map<std::string, std::string> options{
      {"text-field", ""}, {"prompt-field", ""}, {"response-field", ""}};
  const bool has_usual_extras =
      column("system", "system") == "system" && column("history", "history") == "history";
  const std::string prompt = column("prompt", "instruction");
  const std::string response = column("response", "output");
  const std::string query = column("query", "");
  if (entry.value("formatting", "alpaca") != "alpaca") {
    const std::string turns = column("messages", "conversations");
    if (has_usual_extras && (turns == "conversations" || turns == "messages")) return options;
  } else if (pretrains) {
    options["text-field"] = prompt;
    return options;
  } else if (prompt == "instruction" && (response == "output" || response == "response")) {
    if (has_usual_extras && (query.empty() || query == "input" || query == "context"))
      return options;
  } else if (query.empty() && !columns.contains("system") && !columns.contains("history")) {
    options["prompt-field"] = prompt;
    options["response-field"] = response;
    return options;
  }
  throw InputError("its columns need their usual names");
}

/// Finds the files of datasets through dataset_info.json.
class FactoryDatasets {
 public:
  FactoryDatasets(ForeignSettings& from, Translation& to, bool pretrains)
      : from_(from),
        to_(to),
        pretrains_(pretrains),
        index_(find_from(from.path(),
                         Path(from.text("dataset_dir").value_or("data")) / "dataset_info.json")) {}

  void translate(const char* key, const char* option) {
    const std::optional<std::string> names = from_.text(key);
    if (!names) return;
    std::error_code unreadable;
    const Json entries =
        is_regular_file(index_, unreadable) ? read_json_object(index_) : Json::object();
    std::vector<std::string> files;
    for (const std::string& name : split_at_commas(*names)) {
      if (!entries.contains(name) || !entries[name].contains("file_name")) {
        return to_.warn(
            fmt::format("{} names no file for the {} {}, so give all its files with --{}",
                        index_.string(), key, name, option));
      }
      try {
        reading_json(name, [&] { files.push_back(add(entries[name])); });
      } catch (const InputError& error) {
        return from_.refuse(key, error.what());
      }
    }
    to_.set_all(option, files, key);
  }

 private:
  std::string add(const Json& entry) {
    const std::map<std::string, std::string> own = field_options(entry, pretrains_);
    if (!fields_.empty() && own != fields_)
      throw InputError("its columns differ from the other datasets'");
    fields_ = own;
    for (const auto& [option, field] : own) {
      if (!field.empty()) to_.set(option, field, "dataset_info.json");
    }
    return absolute(index_).parent_path() / entry["file_name"].get<std::string>();
  }

  ForeignSettings& from_;
  Translation& to_;
  bool pretrains_;
  Path index_;
  std::map<std::string, std::string> fields_;
};

void translate_template(ForeignSettings& from, Translation& to) {
  const std::optional<std::string> name = from.text("template");
  if (!name) return;
  if (name == "empty" || name == "vanilla") return to.set("template", "none", "template");
  to.set("template", name == "alpaca" ? "alpaca" : "auto", "template");
  to.warn(fmt::format(
      "{} stands in for LLaMA-Factory's template {}; 'prepare --show-as text' shows it",
      name == "alpaca" ? "Stanford Alpaca's prompt" : "the model's own chat template", *name));
}

}  // namespace

void translate_llama_factory_data(ForeignSettings& from, bool pretrains, Translation& to) {
  FactoryDatasets datasets(from, to, pretrains);
  datasets.translate("dataset", "data");
  datasets.translate("eval_dataset", "eval-data");
  to.set("max-examples", from.count("max_samples"), "max_samples");
  const double held_out = from.number("val_size").value_or(0);
  if (held_out >= 1) from.refuse("val_size", "expected a share of the data, under 1");
  if (held_out > 0) to.set("eval-fraction", held_out, "val_size");
  if (pretrains) {
    from.ignore({"template"});
  } else {
    translate_template(from, to);
  }
  if (from.flag("split_special_tokens") == false)
    to.set("parse-special-tokens", true, "split_special_tokens");
  to.set("seq-len", from.count("cutoff_len"), "cutoff_len");
  to.assume("seq-len", 2048);

  const bool is_neat = from.flag("neat_packing") == true;
  if (!from.flag("packing").value_or(pretrains) && !is_neat) return;
  to.set("pack", true, is_neat ? "neat_packing" : from.has("packing") ? "packing" : "stage");
  if (!is_neat)
    to.warn("packed examples do not attend to each other here, and a long one loses its end");
}

}  // namespace lockstep
