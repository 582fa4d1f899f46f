#include "io/jinja/budget.hpp"

#include <fmt/core.h>

#include <cstdint>

#include "model/core/errors.hpp"

namespace lockstep::jinja {
namespace {

constexpr std::size_t mebibyte = std::size_t{1} << 20;
thread_local Budget* current_budget = nullptr;

}  // namespace

Budget::Budget(std::size_t input_bytes)
    : most_steps_(1'000'000 + 16 * input_bytes),
      most_output_(4 * mebibyte + 8 * input_bytes),
      most_bytes_(64 * mebibyte + 256 * input_bytes) {
  current_budget = this;
}

Budget::~Budget() { current_budget = nullptr; }

void Budget::step() {
  if (++steps_ > most_steps_) {
    throw InputError(fmt::format("the template ran for over {} steps", most_steps_));
  }
}

void Budget::check_output(std::size_t bytes) const {
  if (bytes > most_output_) {
    throw InputError(fmt::format("the output grew past {} MiB", most_output_ / mebibyte));
  }
}

void Budget::spend_each(std::ptrdiff_t count, std::size_t bytes) {
  std::size_t total = 0;
  if (count > 0) spend(__builtin_mul_overflow(count, bytes, &total) ? SIZE_MAX : total);
}

void Budget::spend(std::size_t bytes) {
  Budget* budget = current_budget;
  if (budget == nullptr) return;
  if (bytes > budget->most_bytes_ - budget->bytes_) {
    throw InputError(fmt::format("the template worked through over {} MiB of values",
                                 budget->most_bytes_ / mebibyte));
  }
  budget->bytes_ += bytes;
}

}  // namespace lockstep::jinja
