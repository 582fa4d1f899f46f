#include "app/tracking/tracker.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "app/terminal/console.hpp"
#include "app/terminal/stop_signals.hpp"
#include "app/tracking/delivery.hpp"
#include "model/core/processors.hpp"

namespace lockstep {
namespace {

constexpr std::chrono::seconds between_deliveries{1};
constexpr std::chrono::seconds longest_between_attempts{30};
constexpr std::chrono::seconds wait_at_end{3};
constexpr std::chrono::seconds silence_when_delivering{15};

std::uintmax_t bytes_of_metrics(const Path& folder) {
  std::error_code missing;
  return file_size(folder / "metrics.jsonl", missing);
}

}  // namespace

Tracker::Tracker(const MlflowSettings& settings, Path folder, bool trains)
    : folder_(std::move(folder)),
      trains_(trains),
      logged_bytes_(bytes_of_metrics(folder_)),
      client_(std::make_unique<MlflowClient>(settings)) {
  if (trains_) thread_ = start_helper_thread([this] { follow(); });
}

Tracker::~Tracker() {
  if (thread_.joinable()) end(Ending::failed, [] {});
}

const char* Tracker::final_status_within(std::chrono::seconds pause) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, pause, [&] { return final_status_ != nullptr; });
  return final_status_;
}

void Tracker::follow() {
  for (std::chrono::seconds pause{0}; final_status_within(pause) == nullptr;) {
    if (deliver(nullptr)) {
      pause = between_deliveries;
      continue;
    }
    pause = std::clamp(2 * pause, between_deliveries, longest_between_attempts);
    if (final_status_within({}) != nullptr || !warnings_.insert(failure_).second) continue;
    say(
        fmt::format("warning: cannot log to MLflow at {}: {}. Training goes on, and the missing "
                    "steps are sent later",
                    client_->settings().server, failure_));
  }
  deliver(final_status_within({}));
  const std::lock_guard lock(mutex_);
  is_done_ = true;
  changed_.notify_all();
}

bool Tracker::deliver(const char* status) {
  try {
    if (!delivery_) {
      delivery_ = std::make_unique<Delivery>(*client_, folder_);
      if (std::exchange(page_, delivery_->page()) != page_) say("MLflow: " + page_);
      if (status == nullptr) delivery_->mark_as_running();
    }
    status == nullptr ? delivery_->send_new_points() : delivery_->close(status);
    if (!warnings_.empty() || (status != nullptr && !trains_))
      say(fmt::format("MLflow has the steps up to {}", delivery_->step()));
    failure_.clear();
    warnings_.clear();
    return true;
  } catch (const Json::exception&) {
    failure_ = "its answer is not what MLflow would give";
  } catch (const std::exception& error) {
    // Why the attempt before failed says more than that this one was cut short.
    if (failure_.empty() || !client_->is_cancelled()) failure_ = error.what();
  }
  delivery_.reset();
  return false;
}

void Tracker::end(Ending ending, const std::function<void()>& meanwhile) {
  std::error_code unreadable;
  const bool is_finished = ending == Ending::completed && exists(folder_ / "model", unreadable);
  const bool took_no_step = !is_finished && bytes_of_metrics(folder_) == logged_bytes_;
  const bool only_delivers = !trains_ || (ending == Ending::completed && took_no_step);
  const auto deadline = std::chrono::steady_clock::now() + wait_at_end;
  const auto is_worth_waiting = [&] {
    return std::chrono::steady_clock::now() < deadline ||
           (only_delivers && !wants_to_stop() && client_->silence() < silence_when_delivering);
  };
  std::unique_lock lock(mutex_);
  final_status_ = ending == Ending::failed ? "FAILED" : (is_finished ? "FINISHED" : "KILLED");
  if (!trains_) thread_ = start_helper_thread([this] { follow(); });
  changed_.notify_all();
  while (!is_done_ && is_worth_waiting()) {
    meanwhile();
    changed_.wait_for(lock, std::chrono::milliseconds(50));
  }
  lock.unlock();
  client_->cancel();
  thread_.join();
  if (failure_.empty()) return;
  say(
      fmt::format("warning: MLflow at {} lacks part of this run: {}. The same command sends the "
                  "rest, also when the run is finished",
                  client_->settings().server, failure_));
}

}  // namespace lockstep
