#include "model/config.hpp"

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

const nlohmann::json* Config::find(const std::string& key) const {
  const auto found = object_->find(key);
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

void Config::reject(const std::string& key, const std::string& expected) const {
  const nlohmann::json* value = find(key);
  throw InputError(fmt::format("{}{}: expected {}, found {:.200}", prefix_, key, expected,
                               value == nullptr ? "nothing" : value->dump()));
}

bool Config::empty() const { return object_->empty(); }

Config Config::section(const std::string& key) const {
  const nlohmann::json* value = find(key);
  if (value == nullptr || !value->is_object()) reject(key, "an object");
  return Config(*value, prefix_ + key + ".");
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

void Config::only(const std::string& key, const nlohmann::json& supported) const {
  const nlohmann::json* value = find(key);
  if (value == nullptr || *value == supported) return;
  reject(key, fmt::format("{}, the only value that Lockstep implements", supported.dump()));
}

}  // namespace lockstep
