#pragma once

#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "io/text/text.hpp"

namespace lockstep {

/// Nothing unless all of the text is one finite number.
std::optional<double> as_number(const std::string& text);

/// Another trainer's file, with dots in the keys of nested settings and commas in lists. It keeps
/// track of what becomes of each key, so that none is passed over.
class ForeignSettings {
 public:
  enum class Fate { unread, translated, automatic, no_effect, refused };
  using Keys = std::initializer_list<const char*>;

  /// JSON or YAML.
  explicit ForeignSettings(Path path);

  const Path& path() const { return path_; }
  /// Whether a key matches this shell pattern.
  bool has(const char* pattern) const;
  bool is_auto(const std::string& key) const;

  // These count the key as translated, and give nothing if it is missing, null or "auto". They
  // refuse a value of another kind.
  std::optional<std::string> text(const std::string& key);
  std::optional<double> number(const std::string& key);
  std::optional<Index> count(const std::string& key);
  std::optional<bool> flag(const std::string& key);
  /// The translation of its value, in any letter case.
  std::optional<std::string> choice(
      const std::string& key, const std::vector<std::pair<std::string, std::string>>& choices);

  /// The keys that match these patterns have no effect, unless they were refused.
  void ignore(Keys patterns);
  /// These have no effect at one of the `harmless` values, and are refused at any other.
  void allow_only(Keys patterns, Keys harmless, const std::string& reason);
  void allow_only_off(Keys patterns, const std::string& reason);
  void refuse(const std::string& key, const std::string& reason);

  std::vector<std::string> keys_that_are(Fate fate) const;
  /// One for each key that was refused, or that nothing read.
  std::vector<std::string> refusals() const;

  struct Entry {
    std::optional<std::string> value;
    Fate fate = Fate::unread;
    std::string reason = {};
  };

 private:
  Path path_;
  std::map<std::string, Entry> entries_;
};

}  // namespace lockstep
