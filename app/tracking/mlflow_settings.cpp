#include "app/tracking/mlflow_settings.hpp"

#include <curl/curl.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "app/terminal/console.hpp"

// No message here shows a value: a mistyped address may hold a password anywhere.

namespace lockstep {
namespace {

std::string exact_variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

/// A file of variables that was saved on Windows leaves a CR after each.
std::string mlflow_variable(const char* name) {
  std::string value = exact_variable(name);
  while (value.ends_with('\r') || value.ends_with('\n')) value.pop_back();
  if (value.find_first_of("\r\n") != std::string::npos)
    throw InputError(fmt::format("{}: expected one line", name));
  return value;
}

std::string certificate_path(const char* name) {
  std::string path = mlflow_variable(name);
  std::error_code unreadable;
  if (!path.empty() && !exists(Path(path), unreadable))
    throw InputError(fmt::format("{}: expected the path of a file that exists", name));
  return path;
}

void read_address(const std::string& typed, const std::string& origin, MlflowSettings& settings) {
  const auto reject = [&](const char* expected) {
    throw InputError(fmt::format("{}: expected {}", origin, expected));
  };
  const std::string lower = in_lower_case(typed);
  if (!lower.starts_with("http://") && !lower.starts_with("https://"))
    reject("the address of a tracking server, which starts with http:// or https://");

  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url(curl_url(), curl_url_cleanup);
  const auto part = [&](CURLUPart which, unsigned flags = 0) {
    char* text = nullptr;
    curl_url_get(url.get(), which, &text, flags);
    const std::unique_ptr<char, decltype(&curl_free)> owner(text, curl_free);
    return std::string(text == nullptr ? "" : text);
  };
  if (curl_url_set(url.get(), CURLUPART_URL, typed.c_str(), 0) != CURLUE_OK ||
      typed.find_first_of("?#") != std::string::npos ||
      part(CURLUPART_PATH).find('@') != std::string::npos) {
    reject(
        "an address such as https://HOST:PORT/PATH, without ? or #. A password belongs in "
        "MLFLOW_TRACKING_PASSWORD");
  }
  if (!part(CURLUPART_USER).empty() || !part(CURLUPART_PASSWORD).empty()) {
    settings.user = part(CURLUPART_USER, CURLU_URLDECODE);
    if (!part(CURLUPART_PASSWORD).empty())
      settings.password = part(CURLUPART_PASSWORD, CURLU_URLDECODE);
  }
  for (const CURLUPart secret : {CURLUPART_USER, CURLUPART_PASSWORD, CURLUPART_OPTIONS})
    curl_url_set(url.get(), secret, nullptr, 0);
  settings.server = part(CURLUPART_URL);
  while (settings.server.ends_with('/')) settings.server.pop_back();
}

void read_certificates(MlflowSettings& settings) {
  const std::string insecure = in_lower_case(mlflow_variable("MLFLOW_TRACKING_INSECURE_TLS"));
  settings.verifies_server = insecure != "true" && insecure != "1";
  if (settings.verifies_server && !insecure.empty() && insecure != "false" && insecure != "0")
    throw InputError("MLFLOW_TRACKING_INSECURE_TLS: expected true or false");
  settings.client_certificate = certificate_path("MLFLOW_TRACKING_CLIENT_CERT_PATH");
  settings.server_certificates = certificate_path("MLFLOW_TRACKING_SERVER_CERT_PATH");
  if (!settings.verifies_server && !settings.server_certificates.empty()) {
    throw InputError(
        "MLFLOW_TRACKING_INSECURE_TLS and MLFLOW_TRACKING_SERVER_CERT_PATH exclude each other");
  }
  for (const char* name : {"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}) {
    if (settings.server_certificates.empty()) settings.server_certificates = exact_variable(name);
  }
}

MlflowSettings settings_for(const std::string& address, const std::string& origin) {
  MlflowSettings settings;
  settings.user = mlflow_variable("MLFLOW_TRACKING_USERNAME");
  settings.password = mlflow_variable("MLFLOW_TRACKING_PASSWORD");
  read_address(address, origin, settings);
  if (settings.user.empty() || settings.password.empty()) {
    settings.password.clear();
    settings.token = mlflow_variable("MLFLOW_TRACKING_TOKEN");
  }
  settings.workspace = mlflow_variable("MLFLOW_WORKSPACE");
  settings.experiment_name = mlflow_variable("MLFLOW_EXPERIMENT_NAME");
  settings.experiment_id = mlflow_variable("MLFLOW_EXPERIMENT_ID");
  read_certificates(settings);
  for (const char* name : {"MLFLOW_RUN_ID", "MLFLOW_TRACKING_AUTH", "MLFLOW_TRACKING_AWS_SIGV4"}) {
    if (!exact_variable(name).empty())
      say(fmt::format("warning: {} is set, but Lockstep does not use it", name));
  }
  return settings;
}

}  // namespace

std::optional<MlflowSettings> MlflowSettings::read(const Options& options) {
  if (options.has("mlflow")) {
    const std::string address(trimmed(options.text("mlflow")));
    if (in_lower_case(address) == "off") return std::nullopt;
    return settings_for(address, options.origin("mlflow"));
  }
  const std::string address(trimmed(exact_variable("MLFLOW_TRACKING_URI")));
  try {
    if (!address.empty()) return settings_for(address, "MLFLOW_TRACKING_URI");
  } catch (const InputError& error) {
    say(fmt::format("warning: this job is not tracked: {}", error.what()));
  }
  return std::nullopt;
}

}  // namespace lockstep
