#pragma once

#include <curl/curl.h>

#include <atomic>
#include <memory>

#include "app/tracking/mlflow_settings.hpp"

namespace lockstep {

/// The server has answered with an error of MLflow's, such as RESOURCE_DOES_NOT_EXIST.
class MlflowRefusal : public Error {
 public:
  MlflowRefusal(const std::string& message, std::string reason)
      : Error(message), reason_(std::move(reason)) {}
  bool is(std::string_view reason) const { return reason_ == reason; }

 private:
  std::string reason_;
};

/// Calls MLflow's REST interface, for one thread at a time. Each failure is an `Error` whose text
/// holds no credentials.
class MlflowClient {
 public:
  explicit MlflowClient(MlflowSettings settings);

  /// A `method` is such as "runs/create".
  Json post(const std::string& method, const Json& request);
  /// Null if the server does not have it.
  Json find(const std::string& method, const std::string& name, const std::string& value);

  /// From any thread. The call in progress and all later ones fail at once.
  void cancel();
  bool is_cancelled() const { return is_cancelled_; }
  void throw_if_cancelled() const;
  /// From any thread. How long the call in progress has taken so far.
  std::chrono::steady_clock::duration silence() const;

  const MlflowSettings& settings() const { return settings_; }

 private:
  template <class Handle, auto Release>
  using Owned = std::unique_ptr<Handle, std::integral_constant<decltype(Release), Release>>;

  Json call(const std::string& path);
  CURLcode transfer();
  std::string without_secrets(std::string text) const;

  MlflowSettings settings_;
  std::atomic<bool> is_cancelled_ = false;
  std::atomic<std::chrono::steady_clock::time_point> call_began_{};  ///< Zero between calls.
  Owned<curl_slist, curl_slist_free_all> headers_;
  Owned<CURLM, curl_multi_cleanup> transfers_;
  Owned<CURL, curl_easy_cleanup> request_;
};

}  // namespace lockstep
