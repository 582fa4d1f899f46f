#include "app/inputs/chat_tokens.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "app/terminal/console.hpp"
#include "io/chat/chat_rows.hpp"
#include "io/examples/token_files.hpp"
#include "io/examples/wire.hpp"
#include "io/tokenizer/tokenizer_files.hpp"
#include "io/weights/exported_config.hpp"

namespace lockstep {
namespace {

/// Some tokenizers do not call their template's tokens special; others add words and white space.
bool is_marker(const Tokenizer& tokenizer, Token token) {
  if (tokenizer.is_special(token)) return true;
  const std::string spelling = tokenizer.spelling_of(token);
  return (spelling.starts_with('<') || spelling.starts_with('[')) && tokenizer.is_added(spelling);
}

bool has_prompt(const Example& example) {
  return !example.labels.empty() && example.labels.front() == no_target;
}

/// A template may refuse the little chat that shows this.
std::vector<Token> tokens_after_answers(const TextEncoder& encoder) {
  try {
    return encoder.after_answers();
  } catch (const InputError&) {
    return {};
  }
}

/// The marker at which most examples end; a line end may follow it.
std::optional<Token> usual_end(const Tokenizer& tokenizer, const std::vector<Example>& sample) {
  std::map<Token, std::size_t> counts;
  for (const Example& example : sample) {
    const auto last = example.labels.rbegin();
    const auto beyond = last + std::min<Index>(2, std::ssize(example.labels));
    const auto end = std::find_if(last, beyond, [&](Token token) {
      return token != no_target && is_marker(tokenizer, token);
    });
    if (end != beyond && 2 * ++counts[*end] > sample.size()) return *end;
  }
  return std::nullopt;
}

bool has_any(const std::vector<Token>& tokens, const std::vector<Token>& wanted) {
  return std::ranges::find_first_of(tokens, wanted) != tokens.end();
}

std::vector<Token> unfamiliar_tokens(const TextEncoder& used, const Path& model_folder,
                                     const std::vector<Token>& known_ends,
                                     const std::vector<Example>& sample) {
  const Tokenizer& tokenizer = used.files().tokenizer;
  std::set<Token> tokens;
  for (const Example& example : sample) tokens.insert(example.ids.begin(), example.ids.end());
  std::erase_if(tokens, [&](Token token) { return !is_marker(tokenizer, token); });
  if (tokens.empty()) return {};

  const std::optional<TextEncoder> own = encoder_if_any(model_folder, {});
  std::vector<Token> ends = known_ends;
  if (own && own->end_token()) ends.push_back(own->end_token().value());
  for (const Token end : ends) tokens.erase(end);
  for (const auto& [role, spelling] : used.files().named_tokens) {
    if (role != "eos_token" && role != "pad_token")
      tokens.erase(tokenizer.id_of(spelling).value_or(-1));
  }
  // Base models often carry a template too. One that was trained with it stops where it does.
  const std::string own_template = own ? own->chat_template().source().own_text : "";
  if (own && !own_template.empty() && has_any(tokens_after_answers(*own), ends)) {
    if (used.template_in_jinja() == own_template) return {};
    std::erase_if(tokens, [&](Token token) {
      return own_template.find(tokenizer.spelling_of(token)) != std::string::npos;
    });
  }
  return {tokens.begin(), tokens.end()};
}

/// Whether most answers of the sample follow these tokens.
bool precedes_answers(std::span<const Token> tokens, const std::vector<Example>& sample) {
  Index votes = 0;
  for (const Example& example : sample) {
    const auto& labels = example.labels;
    const auto last_target = std::find_if(labels.rbegin(), labels.rend(),
                                          [](Token label) { return label != no_target; });
    const auto length =
        static_cast<std::size_t>(labels.rend() - std::find(last_target, labels.rend(), no_target));
    if (length == 0) continue;
    const bool follows =
        length >= tokens.size() &&
        std::ranges::equal(std::span(example.ids).first(length).last(tokens.size()), tokens);
    votes += follows ? 1 : -1;
  }
  return votes >= 0;
}

/// Makes the template ask for an answer with the prompt that the sample's answers were learned
/// after.
void follow_trained_prompt(const TextEncoder& encoder, const std::vector<Example>& sample,
                           EncoderSettings& encoding) {
  if (!encoder.chat_template().exists()) return;
  try {
    const Chat chat = shortest_chat();
    const std::vector<Token> prompt = encoder.prompt({{chat.turns.front()}}).ids;
    const std::vector<Token> whole = encoder.chat(chat).back().ids;
    const auto parting = std::ranges::mismatch(prompt, whole).in1;
    if (parting == prompt.end()) return;
    if (precedes_answers({parting - (parting == prompt.begin() ? 0 : 1), prompt.end()}, sample))
      return;
    encoding.template_text = prompting_as_it_answers(encoder.chat_template());
  } catch (const InputError&) {
    return;  // The template refuses that little chat.
  }
}

/// A token file of Lockstep 0.1 has only the name of its template.
void follow_named_template(const PreparedHeader& header, EncoderSettings& encoding) {
  const EncoderSettings named{.chat_template = header.chat_template};
  if (encoding.chat_template == "auto" &&
      (!named.uses_template_file() || is_present(named.chat_template))) {
    encoding.chat_template = named.chat_template;
  }
}

void warn_of_several_templates(const std::vector<Path>& files) {
  std::map<std::string, Path> by_template;
  for (const Path& file : files) {
    const std::optional<PreparedHeader> header = first_prepared_header({file});
    if (header && !header->template_text.empty()) by_template.emplace(header->template_text, file);
  }
  if (by_template.size() < 2) return;
  say(fmt::format(
      "warning: {} and {} were prepared with different templates, and an export has one",
      by_template.begin()->second.string(), by_template.rbegin()->second.string()));
}

void require_prepared_arguments(const PreparedHeader& header, const Recipe& recipe) {
  const std::string defaults = argument_defaults(recipe.format.encoding.template_args);
  if (header.template_text.find(defaults) != std::string::npos ||
      !std::ranges::all_of(recipe.data, is_token_file))
    return;
  throw InputError(
      "--template-args: the token file was prepared with others; prepare it with these");
}

}  // namespace

std::vector<Example> sample_of(const Dataset& data) {
  // A mixture may draw often from a small source.
  std::vector<Dataset::Section> sections{{.path = {}, .examples = data.examples()}};
  if (data.mixture() != nullptr) sections = data.sections();
  std::vector<Example> sample;
  for (const Dataset::Section& section : sections) {
    const Index count = std::min<Index>(section.examples, 512);
    for (Index number = 0; number < count; ++number) {
      try {
        sample.push_back(data.example(section.first_example + number * section.examples / count));
      } catch (const InputError&) {
        continue;  // A bad row of a token file is refused by the step that takes it.
      }
    }
  }
  return sample;
}

std::optional<TextEncoder> encoder_if_any(const Path& model_folder,
                                          const EncoderSettings& encoding) {
  try {
    return TextEncoder(model_folder, encoding);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

std::optional<Token> end_of_answers(const TextEncoder& encoder) {
  const Tokenizer& tokenizer = encoder.files().tokenizer;
  const std::vector<Token> tail = tokens_after_answers(encoder);
  auto end = std::ranges::find_if(tail, [&](Token token) { return tokenizer.is_special(token); });
  if (end == tail.end())
    end = std::ranges::find_if(tail, [&](Token token) { return is_marker(tokenizer, token); });
  return end == tail.end() ? std::nullopt : std::optional(*end);
}

// The bindings stop the build if a struct gains a member that would not reach the other ranks.
void each_member(ChatTokens& chat, auto& visit) {
  auto& [encoding, has_chats, end, closing, unfamiliar] = chat;
  auto& [chat_template, parses, folder, text, is_first_release, args, date, date_matters,
         has_chosen, added_tokens] = encoding;
  visit(has_chats, end, closing, unfamiliar, chat_template, parses, folder, text, is_first_release,
        args, date, date_matters, has_chosen, added_tokens);
}

namespace {

ChatTokens find_chat_tokens(const Recipe& recipe, const ModelFolder& source,
                            const DataReader& reader, const Dataset& data) {
  ChatTokens chat{recipe.format.encoding, reader.has_used_template()};
  if (recipe.task == Task::classify ||
      !has_tokenizer(recipe.format.encoding.tokenizer_in(source.path)))
    return chat;
  std::vector<Example> sample = sample_of(data);
  const std::optional<PreparedHeader> prepared = first_prepared_header(recipe.data);
  if (!chat.has_chats && prepared && std::ranges::any_of(sample, has_prompt)) {
    chat.has_chats = true;
    if (prepared->template_text.empty()) follow_named_template(*prepared, chat.encoding);
  }
  if (prepared) require_prepared_arguments(*prepared, recipe);
  warn_of_several_templates(recipe.data);
  const bool is_open = reader.encoder().has_used_tokenizer() &&
                       chat.encoding.chat_template == recipe.format.encoding.chat_template;
  const std::optional<TextEncoder> encoder =
      is_open ? reader.encoder().text_encoder() : encoder_if_any(source.path, chat.encoding);
  if (!encoder) return chat;
  // Held-out data may have chats where the training data has none.
  chat.encoding.date_matters = encoder->chat_template().mentions("strftime_now") &&
                               (chat.has_chats || !recipe.eval_data.empty());
  if (recipe.task == Task::reward) return chat;

  std::vector<Token> known_ends = declared_end_tokens(source.path);
  const std::optional<Token> own_end = encoder->end_token();
  if (known_ends.empty() && own_end) known_ends = {*own_end};
  std::erase_if(known_ends,
                [&](Token token) { return token < 0 || token >= source.model.vocabulary; });

  if (chat.has_chats) {
    follow_trained_prompt(*encoder, sample, chat.encoding);
    chat.end = end_of_answers(*encoder);
  }
  if (!chat.end) chat.end = usual_end(encoder->files().tokenizer, sample);
  const bool is_adapter = recipe.lora.rank > 0;
  const bool stops = chat.end && (!is_adapter || has_any({*chat.end}, known_ends) ||
                                  has_any(tokens_after_answers(*encoder), known_ends));
  if (chat.has_chats && !stops && !known_ends.empty()) {
    chat.closing = own_end && has_any({*own_end}, known_ends) ? *own_end : known_ends.front();
  }
  // Sampled answers end with it, although no row does.
  if (chat.end && data.counts().prompts > 0) sample.push_back({{chat.end.value()}, {}});
  if (is_adapter) chat.unfamiliar = unfamiliar_tokens(*encoder, source.path, known_ends, sample);
  return chat;
}

}  // namespace

// Other ranks may have no reason to load the tokenizer.
ChatTokens ChatTokens::find(const Recipe& recipe, const ModelFolder& source,
                            const DataReader& reader, const Dataset& data) {
  const auto find_on_first = [&] {
    return wire::pack(find_chat_tokens(recipe, source, reader, data));
  };
  ChatTokens chat;
  wire::unpack(reader.ranks().from_first(find_on_first), chat);
  chat.encoding.tokenizer_folder = recipe.format.encoding.tokenizer_folder;  // This host's path.
  return chat;
}

}  // namespace lockstep
