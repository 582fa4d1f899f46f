#include "app/tracking/mlflow_client.hpp"

#include <fmt/core.h>

namespace lockstep {
namespace {

constexpr long seconds_to_connect = 10;
constexpr long seconds_to_answer = 60;

std::size_t append_to_reply(char* bytes, std::size_t /*one*/, std::size_t count, void* reply) {
  constexpr std::size_t most_reply_bytes = 64 << 20;
  std::string& text = *static_cast<std::string*>(reply);
  if (text.size() > most_reply_bytes) return 0;
  text.append(bytes, count);
  return count;
}

const char* advice_on_status(long status) {
  if (status == 401)
    return "; set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN";
  if (status == 403) return "; check the account's rights, and the server's --allowed-hosts";
  if (status / 100 == 3) return ", a redirect, which is not followed; give the final address";
  return status == 404 || status == 200 ? ", but not as MLflow does; check the address" : "";
}

}  // namespace

MlflowClient::MlflowClient(MlflowSettings settings)
    : settings_(std::move(settings)), transfers_(curl_multi_init()), request_(curl_easy_init()) {
  const auto set = [&](CURLoption option, auto value) {
    curl_easy_setopt(request_.get(), option, value);
  };
  const auto add_header = [&](const std::string& line) {
    headers_.reset(curl_slist_append(headers_.release(), line.c_str()));
  };
  add_header("Content-Type: application/json");
  add_header("Expect:");
  if (!settings_.workspace.empty()) add_header("X-MLFLOW-WORKSPACE: " + settings_.workspace);
  if (!settings_.token.empty()) add_header("Authorization: Bearer " + settings_.token);
  set(CURLOPT_HTTPHEADER, headers_.get());
  if (!settings_.password.empty()) {
    set(CURLOPT_USERNAME, settings_.user.c_str());
    set(CURLOPT_PASSWORD, settings_.password.c_str());
  }
  if (const std::string& trusted = settings_.server_certificates; !trusted.empty()) {
    std::error_code unreadable;
    set(is_directory(Path(trusted), unreadable) ? CURLOPT_CAPATH : CURLOPT_CAINFO, trusted.c_str());
  }
  if (!settings_.client_certificate.empty())
    set(CURLOPT_SSLCERT, settings_.client_certificate.c_str());
  set(CURLOPT_KEYPASSWD, "");  // Or a locked key would ask the terminal for its phrase.
  set(CURLOPT_SSL_VERIFYPEER, settings_.verifies_server ? 1L : 0L);
  set(CURLOPT_SSL_VERIFYHOST, settings_.verifies_server ? 2L : 0L);
  set(CURLOPT_USERAGENT, "lockstep");
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_CONNECTTIMEOUT, seconds_to_connect);
  set(CURLOPT_TIMEOUT, seconds_to_answer);
  set(CURLOPT_WRITEFUNCTION, append_to_reply);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
  set(CURLOPT_QUICK_EXIT, 1L);  // Or cancelling would wait for a name server.
#endif
}

Json MlflowClient::post(const std::string& method, const Json& request) {
  const std::string body = request.dump(-1, ' ', false, Json::error_handler_t::replace);
  curl_easy_setopt(request_.get(), CURLOPT_COPYPOSTFIELDS, body.c_str());
  return call(method);
}

Json MlflowClient::find(const std::string& method, const std::string& name,
                        const std::string& value) {
  const Owned<char, curl_free> escaped(curl_easy_escape(request_.get(), value.c_str(), 0));
  curl_easy_setopt(request_.get(), CURLOPT_HTTPGET, 1L);
  try {
    return call(fmt::format("{}?{}={}", method, name, escaped.get()));
  } catch (const MlflowRefusal& refusal) {
    if (!refusal.is("RESOURCE_DOES_NOT_EXIST")) throw;
    return {};
  }
}

Json MlflowClient::call(const std::string& path) {
  std::string text;
  curl_easy_setopt(request_.get(), CURLOPT_URL,
                   (settings_.server + "/api/2.0/mlflow/" + path).c_str());
  curl_easy_setopt(request_.get(), CURLOPT_WRITEDATA, &text);
  const CURLcode result = transfer();
  throw_if_cancelled();
  // libcurl's longer message may quote the address of a proxy, with its password.
  if (result != CURLE_OK) throw Error(curl_easy_strerror(result));

  long status = 0;
  curl_easy_getinfo(request_.get(), CURLINFO_RESPONSE_CODE, &status);
  Json reply;
  try {
    reply = parse_object(text);
  } catch (const InputError&) {
    // A proxy's page says nothing that the status does not.
  }
  if (status == 200 && reply.is_object()) return reply;
  const Json reason = field_of(reply, "error_code");
  const Json message = field_of(reply, "message");
  if (!reason.is_string() || !message.is_string() || status == 401)
    throw Error(fmt::format("it answers with HTTP status {}{}", status, advice_on_status(status)));
  throw MlflowRefusal("it says: " + without_secrets(message).substr(0, 300), reason);
}

CURLcode MlflowClient::transfer() {
  curl_multi_add_handle(transfers_.get(), request_.get());
  call_began_ = std::chrono::steady_clock::now();
  int running = 1;
  while (!is_cancelled_ && curl_multi_perform(transfers_.get(), &running) == CURLM_OK &&
         running > 0) {
    curl_multi_poll(transfers_.get(), nullptr, 0, 1000, nullptr);
  }
  call_began_.store({});
  int left = 0;
  const CURLMsg* done = curl_multi_info_read(transfers_.get(), &left);
  const CURLcode result = done == nullptr ? CURLE_FAILED_INIT : done->data.result;
  curl_multi_remove_handle(transfers_.get(), request_.get());
  return result;
}

void MlflowClient::cancel() {
  is_cancelled_ = true;
  curl_multi_wakeup(transfers_.get());
}

std::chrono::steady_clock::duration MlflowClient::silence() const {
  const std::chrono::steady_clock::time_point began = call_began_;
  if (began == std::chrono::steady_clock::time_point{}) return {};
  return std::chrono::steady_clock::now() - began;
}

void MlflowClient::throw_if_cancelled() const {
  if (is_cancelled_) throw Error("it did not answer in time");
}

std::string MlflowClient::without_secrets(std::string text) const {
  for (const std::string& secret : {settings_.password, settings_.token}) {
    if (!secret.empty() && text.find(secret) != std::string::npos)
      return "(a message that holds your credentials)";
  }
  return text;
}

}  // namespace lockstep
