#include "model/config/config.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "model/core/errors.hpp"

namespace lockstep {
namespace {

bool is_positive(const nlohmann::json& value) {
  return value.is_number() && value.get<double>() > 0;
}

}  // namespace

Config::Config(const nlohmann::json& object, std::string prefix)
    : object_(&object), prefix_(std::move(prefix)) {}

Config Config::with_defaults(const char* fields) const {
  const nlohmann::json defaults = nlohmann::json::parse(fields);
  return Config(defaults, prefix_).with(*object_);
}

Config Config::with(const nlohmann::json& fields) const {
  auto merged = std::make_shared<nlohmann::json>(*object_);
  merged->update(fields);
  Config config(*merged, prefix_);
  config.own_ = std::move(merged);
  return config;
}

const nlohmann::json* Config::find(const std::string& key) const {
  const auto found = object_->find(key);
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

void Config::reject(const std::string& key, const std::string& expected) const {
  const nlohmann::json* value = find(key);
  throw InputError(fmt::format("{}{}: expected {}, found {:.200}", prefix_, key, expected,
                               value == nullptr ? "nothing" : value->dump()));
}

bool Config::names(const std::string& key) const { return object_->contains(key); }

bool Config::empty() const { return object_->empty(); }

Config Config::section(const std::string& key) const {
  const nlohmann::json* value = find(key);
  if (value == nullptr || !value->is_object()) reject(key, "an object");
  Config part(*value, prefix_ + key + ".");
  part.own_ = own_;
  return part;
}

Index Config::integer(const std::string& key, Index lowest, Index highest,
                      std::optional<Index> fallback) const {
  const nlohmann::json* value = find(key);
  if (value == nullptr && fallback) return *fallback;
  if (value == nullptr || !value->is_number_integer() || *value < lowest || *value > highest) {
    reject(key, fmt::format("a whole number from {} to {}", lowest, highest));
  }
  return value->get<Index>();
}

Index Config::size(const std::string& key, std::optional<Index> fallback) const {
  return integer(key, 1, Index{1} << 24, fallback);
}

double Config::positive(const std::string& key, std::optional<double> fallback) const {
  const nlohmann::json* value = find(key);
  if (value == nullptr && fallback) return *fallback;
  if (value == nullptr || !is_positive(*value)) reject(key, "a positive number");
  return value->get<double>();
}

double Config::number(const std::string& key, double fallback) const {
  const nlohmann::json* value = find(key);
  if (value == nullptr) return fallback;
  if (!value->is_number()) reject(key, "a number");
  return value->get<double>();
}

double Config::fraction(const std::string& key, double fallback) const {
  const double value = number(key, fallback);
  if (value < 0 || static_cast<float>(value) >= 1) reject(key, "at least 0 and under 1");
  return value;
}

std::vector<std::string> Config::texts(const std::string& key) const {
  const nlohmann::json* value = find(key);
  if (value == nullptr) return {};
  const auto is_text = [](const nlohmann::json& item) { return item.is_string(); };
  if (!value->is_array() || !std::all_of(value->begin(), value->end(), is_text)) {
    reject(key, "a list of strings");
  }
  return value->get<std::vector<std::string>>();
}

std::vector<Index> Config::integers(const std::string& key) const {
  const nlohmann::json* value = find(key);
  if (value == nullptr) return {};
  const auto is_whole = [](const nlohmann::json& item) { return item.is_number_integer(); };
  if (!value->is_array() || !std::all_of(value->begin(), value->end(), is_whole)) {
    reject(key, "a list of whole numbers");
  }
  return value->get<std::vector<Index>>();
}

std::vector<double> Config::positives(const std::string& key, Index count) const {
  const nlohmann::json* value = find(key);
  if (value == nullptr || !value->is_array() || std::ssize(*value) != count ||
      !std::all_of(value->begin(), value->end(), is_positive)) {
    reject(key, fmt::format("a list of {} positive numbers", count));
  }
  return value->get<std::vector<double>>();
}

bool Config::flag(const std::string& key, bool fallback) const {
  const nlohmann::json* value = find(key);
  if (value == nullptr) return fallback;
  if (!value->is_boolean()) reject(key, "true or false");
  return value->get<bool>();
}

std::string Config::text(const std::string& key, std::optional<std::string> fallback) const {
  const nlohmann::json* value = find(key);
  if (value == nullptr && fallback) return *std::move(fallback);
  if (value == nullptr || !value->is_string()) reject(key, "a string");
  return value->get<std::string>();
}

void Config::only(const std::string& key, const char* supported) const {
  const nlohmann::json* value = find(key);
  if (value == nullptr || *value == nlohmann::json::parse(supported)) return;
  reject(key, fmt::format("{}, the only value that Lockstep implements", supported));
}

}  // namespace lockstep
