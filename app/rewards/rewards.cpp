#include "app/rewards/rewards.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "app/rewards/final_number.hpp"
#include "app/rewards/reward_program.hpp"
#include "io/data/dataset.hpp"
#include "io/records/fields.hpp"
#include "io/text/text_scores.hpp"

namespace lockstep {
namespace {

/// Null if it is missing, or null as in a table with gaps.
const OrderedJson* member_of(const OrderedJson* object, const std::string& name) {
  if (object == nullptr) return nullptr;
  const auto found = object->find(name);
  return found == object->end() || found->is_null() ? nullptr : &*found;
}

std::string as_right_answer(const OrderedJson& value, const std::string& field) {
  if (value.is_string()) return value.get<std::string>();
  if (value.is_number_float()) return fmt::format("{}", value.get<double>());
  if (value.is_primitive()) return value.dump();
  const auto is_id = [](const OrderedJson& id) { return id.is_number_integer(); };
  if (value.is_array() && !value.empty() && std::all_of(value.begin(), value.end(), is_id))
    return fmt::to_string(fmt::join(value.get<std::vector<Index>>(), " "));
  throw InputError(
      fmt::format("field \"{}\": expected the right answer as a text or a number, "
                  "found {}",
                  field, excerpt(Json(value))));
}

std::string right_answer_in(const OrderedJson& item, const std::string& field) {
  const OrderedJson record = item.value("record", OrderedJson::object());
  const OrderedJson* reference = member_of(&item, "reference");
  if (field.empty() && reference != nullptr) return as_right_answer(*reference, "reference");
  const std::vector<std::string> sought =
      field.empty() ? std::vector<std::string>{"reference", "solution", "answer", "ground_truth"}
                    : std::vector{field};
  const Fields fields(record);
  for (const std::string& name : sought) {
    if (fields.is_filled(name)) return as_right_answer(fields.at(name), name);
  }
  if (field == "reference" && reference != nullptr) return as_right_answer(*reference, field);
  for (const std::string& name : sought) {
    if (fields.has(name))
      throw InputError(fmt::format("--reward needs the right answer, and \"{}\" is empty", name));
  }
  std::vector<std::string> present;
  for (const auto& member : record.items()) present.push_back(member.key());
  throw InputError(fmt::format(
      "--reward needs the right answer, and found none in \"{}\"; --reward-field names its field, "
      "and beside the prompt the record has: {:.300}",
      fmt::join(sought, "\", \""),
      present.empty() ? "nothing" : fmt::to_string(fmt::join(present, ", "))));
}

std::string right_number_in(const OrderedJson& item, const std::string& field) {
  const std::string right = right_answer_in(item, field);
  if (const std::optional<std::string> number = final_number_of(right)) return *number;
  throw InputError(
      "--reward final-number: expected the right answer to end in one plain number, such as "
      "-1,234.5 or 3/4, found " +
      excerpt(right));
}

/// ASCII, which a program reads alike in every locale. Sampled bytes need not be UTF-8.
std::string as_ascii_json(const OrderedJson& value) {
  return value.dump(-1, ' ', true, OrderedJson::error_handler_t::replace);
}

std::vector<std::string> questions_about(std::span<const RewardedAnswer> answers) {
  std::vector<std::string> lines;
  for (const RewardedAnswer& answer : answers) {
    OrderedJson line{{"prompt", answer.item->at("prompt")},
                     {"answer", answer.text},
                     {"record", answer.item->value("record", OrderedJson::object())}};
    if (const OrderedJson* reference = member_of(answer.item, "reference"))
      line["reference"] = *reference;
    line["answer_ids"] = answer.ids;
    line["complete"] = answer.is_complete;
    line["remaining"] = answers.size() - lines.size() - 1;
    lines.push_back(as_ascii_json(line));
  }
  return lines;
}

}  // namespace

Rewards::Rewards(const Recipe& recipe)
    : built_in_(recipe.built_in_rewards),
      field_(recipe.reward_field),
      has_model_(!recipe.reward_model.empty()),
      weights_(recipe.reward_weights) {
  for (const BuiltInReward reward : built_in_) names_.push_back(name_of(reward));
  if (has_model_) names_.emplace_back("model");
  if (!recipe.reward_program.empty()) names_.emplace_back("program");
  weights_.resize(names_.size(), 1);
  if (!recipe.reward_pattern.empty())
    pattern_ = tokenizing::Pattern::in_perl_syntax(recipe.reward_pattern);
  if (!recipe.reward_command.empty()) program_ = std::make_shared<RewardProgram>(recipe);
}

void Rewards::require_usable(const OrderedJson& item) const {
  for (const BuiltInReward reward : built_in_) {
    if (reward == BuiltInReward::exact_match) right_answer_in(item, field_);
    if (reward == BuiltInReward::final_number) right_number_in(item, field_);
  }
}

void Rewards::require_rewardable(const Dataset& data) const {
  for (Index example = 0; !built_in_.empty() && example < data.examples(); ++example) {
    in_context(data.origin(example),
               [&] { require_usable(OrderedJson::parse(data.record(example))); });
  }
}

bool Rewards::is_earned(BuiltInReward reward, const OrderedJson& item,
                        const std::string& answer) const {
  if (reward == BuiltInReward::exact_match)
    return matches_exactly(right_answer_in(item, field_), answer);
  if (reward == BuiltInReward::final_number)
    return final_number_of(answer) == right_number_in(item, field_);
  return in_context("--reward-pattern backtracks too much on the answer " + excerpt(answer),
                    [&] { return pattern_.value().occurs_in(answer); });
}

std::vector<Rewards::Scored> Rewards::score(std::span<const RewardedAnswer> answers,
                                            std::span<const double> model_scores) {
  if (model_scores.size() != (has_model_ ? answers.size() : 0))
    throw std::logic_error("a reward model gives one score for each answer");
  const std::vector<double> replies =
      program_ ? program_->ask(questions_about(answers)) : std::vector<double>();
  std::vector<Scored> all(answers.size());
  for (std::size_t i = 0; i < answers.size(); ++i) {
    const std::string text = Json::parse(as_ascii_json(answers[i].text));
    std::vector<double>& parts = all[i].parts;
    for (const BuiltInReward reward : built_in_)
      parts.push_back(is_earned(reward, *answers[i].item, text) ? 1 : 0);
    if (has_model_) parts.push_back(model_scores[i]);
    if (has_model_ && !std::isfinite(parts.back())) {
      throw InputError(fmt::format("--reward-model: expected a finite score, found {} for {}",
                                   parts.back(), excerpt(text)));
    }
    if (program_) parts.push_back(replies[i]);
    for (std::size_t part = 0; part < weights_.size(); ++part)
      all[i].total += weights_[part] * parts.at(part);
  }
  return all;
}

}  // namespace lockstep
