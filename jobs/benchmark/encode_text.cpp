// Gives Python the text encoder, to time it and to compare it with transformers. Each line of the
// standard input is a JSON request, and gets one line in reply.
#include <atomic>
#include <chrono>
#include <ctime>
#include <iostream>
#include <thread>

#include "io/chat/text_encoder.hpp"
#include "io/text/json.hpp"
#include "io/text/text_scores.hpp"

namespace lockstep {
namespace {

std::vector<Message> messages_in(const Json& turns) {
  std::vector<Message> messages;
  for (const Json& turn : turns) messages.push_back({turn.at("role"), turn.at("content")});
  return messages;
}

/// With the post-processor's tokens, as calling a tokenizer of transformers gives them.
Example encode(const TextEncoder& encoder, const std::string& text,
               const std::string* second = nullptr, Index max_length = Index{1} << 40) {
  bool was_cut = false;
  return encoder.to_classify(text, second, max_length, was_cut);
}

Json time_encoding(const TextEncoder& encoder, const std::vector<std::string>& texts, int threads) {
  std::vector<std::vector<Token>> ids(texts.size());
  std::atomic<std::size_t> next = 0;
  const auto start = std::chrono::steady_clock::now();
  const std::clock_t cpu_start = std::clock();
  {
    std::vector<std::jthread> workers(threads);
    for (std::jthread& worker : workers) {
      worker = std::jthread([&] {
        for (std::size_t i = next++; i < texts.size(); i = next++) {
          ids[i] = encode(encoder, texts[i]).ids;
        }
      });
    }
  }
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  const double cpu_seconds = static_cast<double>(std::clock() - cpu_start) / CLOCKS_PER_SEC;
  Index sum = 0;
  for (const std::vector<Token>& row : ids) {
    for (const Token id : row) sum += id;
  }
  return {{"seconds", seconds.count()}, {"cpu_seconds", cpu_seconds}, {"sum_of_ids", sum}};
}

Json reply_to(const std::string& job, const Json& input, std::optional<TextEncoder>& current) {
  if (job == "rouge_l") return rouge_l(input[0].get<std::string>(), input[1].get<std::string>());
  if (job == "open") {
    current.emplace(input[0].get<std::string>(), input[1].get<std::string>(), input[2].get<bool>());
    return nullptr;
  }
  const TextEncoder& encoder = current.value();
  if (job == "time") return time_encoding(encoder, input[0], input[1]);
  if (job == "encode") return encode(encoder, input).ids;
  if (job == "decode") return encoder.decode(input[0].get<std::vector<Token>>(), input[1]);
  if (job == "prompt") return encoder.prompt({messages_in(input)}).ids;
  if (job == "chat") {
    Json rows = Json::array();
    for (const Example& row : encoder.chat({messages_in(input)}))
      rows.push_back({{"input_ids", row.ids}, {"labels", row.labels}});
    return rows;
  }
  if (job != "pair") throw InputError("there is no job " + job);
  const std::string second = input[1];
  const Example example = encode(encoder, input[0], &second, input[2]);
  return {{"input_ids", example.ids}, {"first_length", example.first_length}};
}

}  // namespace
}  // namespace lockstep

int main() try {
  std::ios::sync_with_stdio(false);
  std::optional<lockstep::TextEncoder> encoder;
  for (std::string line; std::getline(std::cin, line);) {
    const lockstep::Json request = lockstep::Json::parse(line);
    lockstep::Json replies = lockstep::Json::array();
    for (const lockstep::Json& input : request.at("inputs")) {
      replies.push_back(lockstep::reply_to(request.at("job"), input, encoder));
    }
    std::cout << replies << std::endl;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
