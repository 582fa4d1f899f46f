#include "io/run/trainer_state.hpp"

#include "io/text/text.hpp"

namespace lockstep {
namespace {

/// Python writes numbers that are not finite as words that JSON does not have.
std::string with_nulls_for_python_words(std::string_view text) {
  std::string json;
  bool in_string = false;
  for (std::size_t at = 0; at < text.size();) {
    std::size_t word_size = 0;
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (!in_string && text[at] == word.front() && text.substr(at).starts_with(word))
        word_size = word.size();
    }
    if (text[at] == '"') in_string = !in_string;
    const std::size_t size = std::max<std::size_t>(word_size, text[at] == '\\' ? 2 : 1);
    json += word_size > 0 ? "null" : text.substr(at, size);
    at += size;
  }
  return json;
}

}  // namespace

TrainerState TrainerState::read(const Path& file) {
  const std::string text = with_nulls_for_python_words(read_text(file));
  return reading_json(file, [&] {
    const Json fields = parse_object(text);
    if (!fields.contains("log_history") || !fields["log_history"].is_array()) {
      throw InputError("expected the list log_history of a transformers trainer_state.json");
    }
    // Each set of evaluation data has an entry of its own at the same step.
    std::map<Index, LogLine> steps;
    std::map<Index, LogLine> evaluated;
    for (const Json& entry : fields["log_history"]) {
      const Index step =
          in_context("a step of log_history", [&] { return whole_number(entry.at("step")); });
      if (step < 0) throw InputError("expected a step of at least 0, found " + excerpt(entry));
      const auto take = [&](std::map<Index, LogLine>& lines, const std::string& name,
                            double value) {
        lines[step].step = step;
        lines[step].numbers.emplace_back(name, value);
      };
      for (const auto& field : entry.items()) {
        const std::string& name = field.key();
        if (!field.value().is_number() && !field.value().is_null()) continue;
        const double value = field.value().is_null() ? NAN : field.value().get<double>();
        if (name == "loss" || name == "grad_norm") take(steps, name, value);
        if (name == "learning_rate") take(steps, "lr", value);
        if (name == "train_tokens_per_second" && entry.contains("loss"))
          take(steps, "tokens_per_second", value);
        const bool is_timing = name.ends_with("time") || name.ends_with("_per_second");
        if (name.starts_with("eval_") && !is_timing) take(evaluated, name.substr(5), value);
      }
    }
    TrainerState state;
    for (const auto& [step, line] : steps) state.metrics.add(line);
    for (const auto& [step, line] : evaluated) state.evaluations.add(line);
    for (const char* name :
         {"max_steps", "num_train_epochs", "train_batch_size", "logging_steps"}) {
      if (fields.contains(name) && fields[name].is_number()) state.settings[name] = fields[name];
    }
    return state;
  });
}

}  // namespace lockstep
