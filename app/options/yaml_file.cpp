#include "app/options/yaml_file.hpp"

#include <fmt/core.h>
#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/eventhandler.h>

#include <algorithm>
#include <sstream>

#include "io/text/json.hpp"
#include "io/text/text.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

// YAML::LoadAll never returns from a stray comma, so the documents are counted first.
void refuse_endless_documents(const std::string& text) {
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  struct Listener : YAML::EventHandler {
    YAML::Mark start;
    void OnDocumentStart(const YAML::Mark& mark) override { start = mark; }
    void OnDocumentEnd() override {}
    void OnNull(const YAML::Mark&, YAML::anchor_t) override {}
    void OnAlias(const YAML::Mark&, YAML::anchor_t) override {}
    void OnScalar(const YAML::Mark&, const std::string&, YAML::anchor_t,
                  const std::string&) override {}
    void OnSequenceStart(const YAML::Mark&, const std::string&, YAML::anchor_t,
                         YAML::EmitterStyle::value) override {}
    void OnSequenceEnd() override {}
    void OnMapStart(const YAML::Mark&, const std::string&, YAML::anchor_t,
                    YAML::EmitterStyle::value) override {}
    void OnMapEnd() override {}
  } listener;
  for (int documents = 0; parser.HandleNextDocument(listener); ++documents) {
    if (documents == 16) throw YAML::ParserException(listener.start, "expected 'name: value'");
  }
}

const char* likely_cause(std::string_view text) {
  if (text.find("\u00a0") != std::string_view::npos) {
    return "; the file has a no-break space, which YAML does not take for a space";
  }
  if (text.find("\uff1a") != std::string_view::npos) return "; the file has a full-width colon";
  return "; each line is 'name: value', or a comment after #";
}

// Aliases let a short file stand for a huge or endless value.
OrderedJson ordered_json_of(const YAML::Node& node, int depth, int& values_left) {
  if (depth > 50 || --values_left < 0)
    throw InputError("expected at most 10,000 values, in at most 50 levels");
  if (node.IsScalar()) {
    const std::string lower = in_lower_case(node.Scalar());
    const bool is_literal = node.Tag() == "?" && Json::accept(lower);
    return is_literal ? OrderedJson::parse(lower) : OrderedJson(node.Scalar());
  }
  if (node.IsNull()) return nullptr;
  OrderedJson value = node.IsMap() ? OrderedJson::object() : OrderedJson::array();
  for (const auto& item : node) {
    if (node.IsMap()) {
      value[item.first.Scalar()] = ordered_json_of(item.second, depth + 1, values_left);
    } else {
      value.push_back(ordered_json_of(item, depth + 1, values_left));
    }
  }
  return value;
}

}  // namespace

std::string as_json_text(const YAML::Node& node) {
  int values_left = 10'000;
  return ordered_json_of(node, 0, values_left).dump(-1, ' ', false, Json::error_handler_t::replace);
}

YAML::Node read_yaml_mapping(const std::string& path) {
  const std::string text = with_plain_line_ends(read_text(path, longest_config));
  const auto refusal = [&](Index line, const std::string& problem) {
    return InputError(fmt::format("{} line {}: {}", path, line + 1, problem));
  };
  // yaml-cpp would take some control characters for the end of the file.
  const auto control = std::ranges::find_if(
      text, [](unsigned char byte) { return byte < 0x20 && byte != '\n' && byte != '\t'; });
  if (control != text.end()) {
    throw refusal(std::count(text.begin(), control, '\n'),
                  "expected text, found a control character");
  }
  std::vector<YAML::Node> documents;
  try {
    refuse_endless_documents(text);
    documents = YAML::LoadAll(text);
  } catch (const YAML::DeepRecursion& error) {
    throw refusal(error.mark.line, "YAML is nested too deep");
  } catch (const YAML::Exception& error) {
    throw refusal(error.mark.line, "broken YAML: " + error.msg + likely_cause(text));
  }
  std::erase_if(documents, [](const YAML::Node& document) { return document.IsNull(); });
  if (documents.size() == 1 && documents.front().IsMap()) return documents.front();
  throw refusal(documents.empty() ? 0 : documents.back().Mark().line,
                std::string("expected one YAML document of settings") + likely_cause(text));
}

}  // namespace lockstep
