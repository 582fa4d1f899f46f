#include "app/export/model_card.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <regex>

#include "app/adapter/adapter_config.hpp"
#include "app/adapter/own_base.hpp"
#include "app/export/quoting.hpp"
#include "app/export/reproduction.hpp"
#include "app/inputs/identity.hpp"
#include "io/text/unicode.hpp"
#include "io/weights/exported_config.hpp"
#include "model/objectives/metrics.hpp"

namespace lockstep {
namespace {

constexpr const char* card_name = "README.md";
/// In the front matter, it tells a card of Lockstep's from any other.
constexpr std::string_view card_tags = "tags:\n- lockstep\n";
constexpr std::size_t most_listed_labels = 100;

/// The hub refuses a card whose `base_model` is anything but a model's name there.
std::string name_on_hub(const std::string& model) {
  static const std::regex cached(R"(/models--([\w.-]{1,200})/snapshots/[0-9a-f]{40}/?$)");
  static const std::regex name(R"((\w[\w.-]{0,95}/)?\w[\w.-]{0,95})");
  std::smatch found;
  const std::string candidate =
      std::regex_search(model, found, cached) ? unicode::replaced(found.str(1), "--", "/") : model;
  return std::regex_match(candidate, name) ? candidate : "";
}

std::string as_recorded_model(const std::string& model) {
  std::error_code unreadable;
  return is_directory(Path(model), unreadable) ? absolute(Path(model)).string() : model;
}

std::string text_or_nothing(const Json& value) { return value.is_string() ? value : Json(""); }

/// Speeds, which differ from job to job, have no reduction.
std::string metric_rows(const StepHistory& history, const char* data, const LogLine& line) {
  std::string rows;
  for (const Metric& metric : all_metrics) {
    const auto found = std::ranges::find_if(
        line.numbers, [&](const auto& number) { return number.first == metric.name; });
    if (found == line.numbers.end() || metric.reduction == Reduction::none) continue;
    if (metric.title.empty() && metric.better == Better::neither) continue;
    rows +=
        fmt::format("| {} | {} | `{}` | {} |\n", history.step, data, metric.name, found->second);
  }
  return rows;
}

class CardText {
 public:
  CardText(const ModelCard& card, const Path& folder)
      : card_(card),
        is_adapter_(is_present(folder / adapter_config_name)),
        config_(read_json_object(folder / (is_adapter_ ? base_config_name : "config.json"))),
        dtype_(name_of(type_named_by_torch(config_.at("dtype")))),
        recipe_(card.steps.empty() ? Json() : card.steps.back().recipe()),
        labels_(classifier_labels(config_)),
        base_(find_base()) {}

  std::string whole() const {
    const std::string rest = card_.steps.empty() ? conversion() : metrics() + reproduction();
    return front_matter() + summary() + rest;
  }

 private:
  /// Empty if it is not known, or if the run began with random weights.
  std::string find_base() const {
    if (card_.is_merged && !card_.base_model.empty()) return as_recorded_model(card_.base_model);
    if (field_of(recipe_, "init") == "random") return "";
    if (!card_.steps.empty()) return text_or_nothing(field_of(recipe_, "model"));
    if (const std::optional<OwnBase> own = OwnBase::of(card_.converted)) return own->source;
    const Path adapter = card_.converted / adapter_config_name;
    if (!is_present(adapter)) return "";
    return as_recorded_model(
        text_or_nothing(field_of(read_json_object(adapter), "base_model_name_or_path")));
  }

  std::string digest() const {
    return card_.steps.size() == 1 ? card_.steps.front().digest : card_.mean_digest;
  }

  std::string front_matter() const {
    std::string yaml = fmt::format("library_name: {}\npipeline_tag: text-{}\n",
                                   is_adapter_ ? "peft" : "transformers",
                                   labels_.empty() ? "generation" : "classification");
    if (const std::string name = name_on_hub(base_); !name.empty()) {
      yaml += fmt::format("base_model: \"{}\"\nbase_model_relation: {}\n", name,
                          is_adapter_ ? "adapter" : "finetune");
    }
    yaml += card_tags;
    if (is_adapter_) yaml += "- lora\n";
    if (!digest().empty()) yaml += fmt::format("lockstep_digest: {}\n", Json(digest()).dump());
    return "---\n" + yaml + "---\n\n";
  }

  std::string summary() const {
    std::string text =
        fmt::format("# {} {} with Lockstep\n\n", is_adapter_ ? "A LoRA adapter" : "A model",
                    card_.steps.empty() ? "exported" : "trained");
    const auto add = [&](const char* title, const std::string& value) {
      if (!value.empty()) text += fmt::format("- **{}:** {}\n", title, value);
    };
    const std::string name = name_on_hub(base_).empty() ? base_ : name_on_hub(base_);
    add("Base model", name.empty() ? "" : markdown_code(with_tilde_for_home(name)));
    if (field_of(recipe_, "init") == "random") add("Base model", "none; it began at random");
    add("Weights", describe_weights());
    if (field_of(recipe_, "task") != "reward") add("Labels", describe_labels());
    if (card_.steps.empty()) return text;
    add("Task", markdown_code(recipe_.value("task", "lm")));
    const Json& identity = card_.steps.back().stages.back().identity;
    for (const auto& [title, data] : {std::pair{"Data", "data"}, {"Held-out data", "eval-data"}}) {
      const std::string fingerprint = text_or_nothing(fingerprint_in(identity, data));
      if (!fingerprint.empty()) add(title, markdown_code(fingerprint));
    }
    add("Digest",
        fmt::format("{}, a hash of the trained weights in fp32{}", markdown_code(digest()),
                    card_.is_merged ? ", before the merge" : ""));
    return text;
  }

  std::string describe_weights() const {
    std::vector<std::string> steps;
    for (const StepHistory& history : card_.steps) {
      steps.push_back(fmt::format("step {}", history.step));
      if (card_.steps.size() > 1) steps.back() += " (" + markdown_code(history.digest) + ")";
    }
    return fmt::format("{}{}{}in {}{}", steps.size() > 1 ? "the mean of " : "",
                       fmt::join(steps, ", "), steps.empty() ? "" : ", ", dtype_,
                       card_.is_merged ? ", with the LoRA adapter merged in" : "");
  }

  std::string describe_labels() const {
    if (labels_.size() > most_listed_labels) return fmt::format("{} classes", labels_.size());
    std::vector<std::string> shown(labels_.size());
    std::ranges::transform(labels_, shown.begin(), markdown_code);
    return fmt::to_string(fmt::join(shown, ", "));
  }

  std::string metrics() const {
    std::string rows;
    for (const StepHistory& history : card_.steps) {
      rows += metric_rows(history, "Held-out data", history.evaluation) +
              metric_rows(history, "The step's batch, before its update", history.training);
    }
    if (rows.empty()) return "\n## Metrics\n\nThe run's logs were not at hand.\n";
    return fmt::format(
        "\n## Metrics\n\n{}| Step | Measured on | Metric | Value |\n|---|---|---|---|\n{}",
        card_.steps.size() > 1 ? "The mean itself has not been evaluated.\n\n" : "", rows);
  }

  std::string export_options() const {
    std::string options = "--out reproduced-model --export-dtype " + dtype_;
    if (card_.is_merged) options += " --merge";
    if (!card_.base_model.empty())
      options += " --model " + shell_word_from_home(as_recorded_model(card_.base_model));
    if (!card_.quantize.empty()) options += " --quantize " + shell_word(card_.quantize);
    return options;
  }

  std::string reproduction() const {
    std::vector<std::string> builds;
    Index presumed = 0;
    bool needs_program = false;
    for (const StepHistory& history : card_.steps) {
      for (const std::string& build : history.builds) {
        if (std::ranges::count(builds, markdown_code(build)) == 0)
          builds.push_back(markdown_code(build));
      }
      presumed = std::max(presumed, history.presumed_until);
      for (const RecipeStage& stage : history.stages)
        needs_program = needs_program || stage.identity.at("recipe").contains("reward-program");
    }
    std::string text = fmt::format(
        "\n## Recipe\n\nThe weights were computed by {}.\n{}\n", fmt::join(builds, " and "),
        builds.size() == 1
            ? "With that build on that kind of processor, these commands give the same digest on "
              "any number of ranks."
            : "Since those differ, these commands give the same weights only up to rounding.");
    if (presumed > 0) {
      text += fmt::format(
          "They presume that the recipe was the same up to step {}, for which no logs were at "
          "hand.\n",
          presumed);
    }
    if (needs_program) {
      text += fmt::format(
          "Set `{}` to the program that gave the rewards. It is left out here, since its "
          "arguments may be secret.\n",
          reward_variable);
    }
    return text + "\n" +
           markdown_block("bash", commands_reproducing(card_.steps, export_options()));
  }

  std::string conversion() const {
    const std::string command = fmt::format(
        "lockstep export {} {}", shell_word_from_home(absolute(card_.converted)), export_options());
    std::string text =
        "\n## Recipe\n\nIt was made from another folder:\n\n" + markdown_block("bash", command);
    const Path earlier = card_.converted / card_name;
    const std::string card = is_regular_file(earlier) ? read_bytes(earlier) : "";
    if (card.find(card_tags) >= card.find("\n---\n")) return text;
    return text + "\nThat folder had this card:\n\n" +
           markdown_block("text", unicode::repaired(card));
  }

  const ModelCard& card_;
  bool is_adapter_;
  Json config_;
  std::string dtype_;
  Json recipe_;
  std::vector<std::string> labels_;
  std::string base_;
};

}  // namespace

void ModelCard::write_into(const Path& folder) const {
  write_new_file(folder / card_name, CardText(*this, folder).whole());
}

}  // namespace lockstep
