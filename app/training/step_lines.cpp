#include "app/training/step_lines.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <cmath>

#include "app/terminal/figures.hpp"

namespace lockstep {
namespace {

constexpr std::array shown_metrics{"loss", "reward", "accuracy", "margin", "kl", "grad_norm"};

}  // namespace

std::optional<std::string> StepLines::take(const OrderedJson& logged, bool pauses) {
  for (const char* name : shown_metrics) {
    const OrderedJson value = logged.value(name, OrderedJson());
    if (!value.is_number() || !std::isfinite(value.get<double>())) continue;
    means_[name].sum += value.get<double>();
    ++means_[name].count;
  }
  seconds_ += logged.at("seconds").get<double>();
  all_seconds_ += logged.at("seconds").get<double>();
  tokens_ += logged.at("tokens").get<double>();
  if (!pauses && seconds_ < interval_seconds && logged.at("step") != origin_ + 1)
    return std::nullopt;
  std::string line = line_for(logged);
  seconds_ = tokens_ = 0;
  means_.clear();
  return line;
}

std::string StepLines::line_for(const OrderedJson& logged) {
  const Index step = logged.at("step");
  std::vector<std::string> parts{
      fmt::format("step {:{}}/{}", step, std::to_string(steps_).size(), steps_),
      fmt::format("epoch {:.2f}", logged.at("epoch").get<double>())};
  for (const std::string name : shown_metrics) {
    if (!means_.contains(name)) continue;
    const double mean = means_.at(name).sum / static_cast<double>(means_.at(name).count);
    parts.push_back(name == "grad_norm" ? fmt::format("grad {:#.3g}", mean)
                                        : fmt::format("{} {:.4f}", name, mean));
  }
  parts.push_back(fmt::format("lr {:.1e}", logged.at("lr").get<double>()));
  parts.push_back(rounded_count(tokens_ / seconds_) + " tok/s");
  const double each = all_seconds_ / static_cast<double>(step - origin_);
  parts.push_back(as_clock_time(each * static_cast<double>(steps_ - step)) + " left");

  const auto line = [&] { return fmt::to_string(fmt::join(parts, "  ")); };
  for (const char* lesser : {"epoch ", "grad ", "margin ", "lr "}) {
    if (line().size() < columns_ && !left_out_.contains(lesser)) break;
    left_out_.insert(lesser);
    std::erase_if(parts, [&](const std::string& part) { return part.starts_with(lesser); });
  }
  return step == steps_ ? line() + "\ndigest " + logged.at("digest").get<std::string>() : line();
}

}  // namespace lockstep
