#include "model/parts/rotary.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace lockstep {
namespace {

constexpr double full_turn = 2 * std::numbers::pi;

/// transformers 5 writes `rope_parameters`; when both are given, it lets `rope_scaling` win.
Config scaling_section(const Config& config) {
  static const nlohmann::json none = nlohmann::json::object();
  for (const char* key : {"rope_scaling", "rope_parameters"}) {
    if (config.has(key) && !config.section(key).empty()) return config.section(key);
  }
  return Config(none);
}

/// From the plain frequency at `kept` = 1 to the fully slowed one at 0.
float blend(float frequency, double factor, double kept) {
  kept = std::clamp(kept, 0.0, 1.0);
  return static_cast<float>(frequency * (kept + (1 - kept) / factor));
}

}  // namespace

Rotary::Rotary(const Config& config, Index head_size, Index max_positions, Dialect dialect)
    : Rotary(head_size, max_positions) {
  const Config scaling = scaling_section(config);
  scaling.only("full_attention", "null");
  read(config, scaling, dialect);
}

Rotary Rotary::of_layer_type(const Config& config, const std::string& type, double usual_base,
                             Index head_size, Index max_positions) {
  const nlohmann::json none = nlohmann::json::object();
  Config scaling(none, "rope_scaling.");
  if (config.has("rope_parameters")) {
    const Config sections = config.section("rope_parameters");
    for (const char* key : {"rope_type", "type", "rope_theta"}) {
      if (sections.has(key)) config.reject("rope_parameters", "a section for each type of layer");
    }
    if (sections.has(type)) scaling = sections.section(type);
  }
  if (type == "full_attention" && config.has("rope_scaling"))
    scaling = scaling.with(config.section("rope_scaling").json());
  Rotary rotary(head_size, max_positions);
  rotary.read(
      config.with({{"rope_theta", usual_base}, {"original_max_position_embeddings", nullptr}}),
      scaling, Dialect::usual);
  return rotary;
}

void Rotary::read(const Config& config, const Config& scaling, Dialect dialect) {
  const Index max_positions = original_positions_;
  config.only("rope_interleaved", "false");
  const char* type_key = scaling.has("rope_type") ? "rope_type" : "type";
  std::string type = scaling.text(type_key, "default");
  if (dialect == Dialect::phi3 && (type == "su" || type == "yarn")) type = "longrope";
  base_ = scaling.positive("rope_theta", config.positive("rope_theta", 10000));

  const char* share_key = "partial_rotary_factor";
  const Config& sharer = scaling.has(share_key) ? scaling : config;
  const double share = sharer.positive(share_key, 1);
  if (share > 1) sharer.reject(share_key, "at most 1");
  if (type == "proportional") return keep_proportion(scaling, share);
  if (dialect == Dialect::usual) sharer.only(share_key, "1");
  width_ = static_cast<Index>(static_cast<double>(width_) * share);
  if (width_ < 2 || width_ % 2 != 0)
    sharer.reject(share_key, "a share of a head that is whole pairs");
  frequencies_ = unscaled(base_);
  if (type == "default") return;
  if (type == "linear") {
    for (float& frequency : frequencies_)
      frequency = blend(frequency, scaling.positive("factor"), 0);
    return;
  }
  if (type == "dynamic") {
    dynamic_factor_ = scaling.positive("factor");
    return;
  }
  const char* original_key = "original_max_position_embeddings";
  original_positions_ = config.size(
      original_key, dialect == Dialect::phi3 ? 4096 : scaling.size(original_key, max_positions));
  const double stretch =
      static_cast<double>(max_positions) / static_cast<double>(original_positions_);
  if (type == "llama3") {
    scale_like_llama3(scaling);
  } else if (type == "yarn") {
    scale_like_yarn(scaling, scaling.positive("factor", stretch));
  } else if (type == "longrope") {
    scale_like_longrope(scaling, scaling.positive("factor", stretch));
  } else {
    scaling.reject(type_key, "default, linear, dynamic, llama3, yarn, longrope or proportional");
  }
}

Rotary Rotary::of_phi3_small(const Config& config, Index head_size, Index max_positions) {
  Rotary rotary(head_size, max_positions);
  rotary.base_ = config.positive("rope_embedding_base", 1e6);
  if (!config.has("rope_scaling")) {
    const auto scale = static_cast<float>(config.positive("rope_position_scale", 1));
    rotary.frequencies_ = rotary.unscaled(rotary.base_);
    for (float& frequency : rotary.frequencies_) frequency *= scale;
    return rotary;
  }
  const Config scaling = config.section("rope_scaling");
  const std::string type = scaling.text("type");
  if (type != "su" && type != "longrope") scaling.reject("type", "su or longrope");
  rotary.original_positions_ = scaling.size("original_max_position_embeddings");
  rotary.scale_like_longrope(scaling, static_cast<double>(max_positions) /
                                          static_cast<double>(rotary.original_positions_));
  const double short_scale = scaling.number("short_mscale", 0);
  const double long_scale = scaling.number("long_mscale", 0);
  rotary.short_amplitude_ = short_scale > 0 ? short_scale : 1;
  if (long_scale > 0) rotary.amplitude_ = long_scale;
  return rotary;
}

// In fp32 like transformers, whose rounding shows in the angles of late positions.
std::vector<float> Rotary::unscaled(double base) const {
  std::vector<float> result;
  for (Index element = 0; element < width_; element += 2) {
    const float exponent = static_cast<float>(element) / static_cast<float>(width_);
    result.push_back(1.0F / std::pow(static_cast<float>(base), exponent));
  }
  return result;
}

// Unlike a partial rotation it pairs elements across the whole head, and the slowest pairs rest.
void Rotary::keep_proportion(const Config& scaling, double share) {
  frequencies_ = unscaled(base_);
  const auto turning = static_cast<std::size_t>(share * static_cast<double>(width_) / 2);
  for (std::size_t pair = 0; pair < frequencies_.size(); ++pair) {
    frequencies_[pair] =
        pair < turning ? blend(frequencies_[pair], scaling.positive("factor", 1), 0) : 0;
  }
}

void Rotary::scale_like_llama3(const Config& scaling) {
  const double factor = scaling.positive("factor");
  const double low = scaling.positive("low_freq_factor");
  const double high = scaling.positive("high_freq_factor");
  if (high < low) scaling.reject("high_freq_factor", "at least low_freq_factor");
  for (float& frequency : frequencies_) {
    const double turns = static_cast<double>(original_positions_) * frequency / full_turn;
    frequency = blend(frequency, factor, turns >= high ? 1 : (turns - low) / (high - low));
  }
}

void Rotary::scale_like_yarn(const Config& scaling, double factor) {
  const auto size = static_cast<double>(width_);
  const auto pair_that_turns = [&](double turns) {
    const double wavelength = static_cast<double>(original_positions_) / turns;
    return size * std::log(wavelength / full_turn) / (2 * std::log(base_));
  };
  double low = pair_that_turns(scaling.positive("beta_fast", 32));
  double high = pair_that_turns(scaling.positive("beta_slow", 1));
  if (scaling.flag("truncate", true)) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  low = std::max(low, 0.0);
  high = std::min(high, size - 1);
  const double ramp = high == low ? 0.001 : high - low;
  for (std::size_t pair = 0; pair < frequencies_.size(); ++pair) {
    const double kept = 1 - (static_cast<double>(pair) - low) / ramp;
    frequencies_[pair] = blend(frequencies_[pair], factor, kept);
  }

  const auto growth = [&](double slope) {
    return 1 + 0.1 * slope * std::log(std::max(factor, 1.0));
  };
  const double implied =
      scaling.has("mscale") && scaling.has("mscale_all_dim")
          ? growth(scaling.positive("mscale")) / growth(scaling.positive("mscale_all_dim"))
          : growth(1);
  amplitude_ = scaling.positive("attention_factor", implied);
}

void Rotary::scale_like_longrope(const Config& scaling, double factor) {
  const auto slowed = [&](const char* key) {
    std::vector<float> result = unscaled(base_);
    const std::vector<double> factors = scaling.positives(key, std::ssize(result));
    for (std::size_t i = 0; i < result.size(); ++i) result[i] = blend(result[i], factors[i], 0);
    return result;
  };
  frequencies_ = slowed("short_factor");
  long_frequencies_ = slowed("long_factor");
  const double growth = std::log(std::max(factor, 1.0)) / std::log(original_positions_);
  amplitude_ = scaling.positive("attention_factor", std::sqrt(1 + growth));
}

std::vector<float> Rotary::frequencies(Index row_length) const {
  if (row_length <= original_positions_) return frequencies_;
  if (dynamic_factor_ > 0) {
    const double excess =
        static_cast<double>(row_length) / static_cast<double>(original_positions_);
    const auto size = static_cast<double>(width_);
    return unscaled(base_ * std::pow(dynamic_factor_ * (excess - 1) + 1, size / (size - 2)));
  }
  return long_frequencies_.empty() ? frequencies_ : long_frequencies_;
}

}  // namespace lockstep
