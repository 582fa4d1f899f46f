#include "io/examples/token_files.hpp"

#include <fmt/core.h>

#include "io/sources/token_companions.hpp"

namespace lockstep {
namespace {

std::string first_bytes(const Path& path) {
  std::string start;
  std::error_code unreadable;
  if (is_regular_file(path, unreadable)) File::open(path).read_more(8, start);
  return start;
}

/// Windows on a stream of tokens, the rows of an array, or the documents of tokens with a mask.
class TokenRows final : public MappedExamples {
 public:
  TokenRows(const MappedFile& tokens, const ExampleRules& wanted, const TokenLayout& layout,
            const std::optional<Path>& mask)
      : MappedExamples(tokens, wanted),
        ids_(tokens, layout.offset, layout.count, layout.type),
        window_(layout.row_length > 0 ? layout.row_length
                                      : std::clamp<Index>(layout.count, 1, wanted.max_length)) {
    if (mask) {
      open_mask(mask.value());
      const Path table = document_table_of(tokens.path());
      if (!wanted.follows_first_release && is_present(table))
        starts_ = read_document_starts(table, ids_.size());
    }
    describe(layout);
    if (mask) {
      count_masked();
    } else {
      summary.counts.add(facts(0), size());
      summary.counts.first_without_target = origin(0);
      summary.fingerprint = tokens.fingerprint(window_);
    }
  }

  Index size() const override {
    return starts_.empty() ? ids_.size() / window_ : std::ssize(starts_) - 1;
  }
  ExampleFacts facts(Index number) const override {
    if (mask_file_) return MappedExamples::facts(number);
    const Index kept = std::min(window_, rules().max_length);
    return {kept, kept - 1, kept < window_};
  }
  Index length(Index number) const override {
    return rules().max_prompt_length > 0 ? facts(number).length : fitting_length(number);
  }
  std::string origin(Index number) const override {
    return fmt::format("{} {} {} (from token {})", file().path().string(),
                       starts_.empty() ? "row" : "document", number + 1, start(number));
  }
  Index bytes() const override { return std::ssize(starts_) * Index{sizeof(Index)}; }

 private:
  Index start(Index number) const { return starts_.empty() ? number * window_ : starts_[number]; }
  Index fitting_length(Index number) const {
    return std::min(start(number + 1) - start(number), rules().max_length);
  }

  Example whole(Index number) const override {
    const Index begin = start(number);
    Example row{ids_.tokens(begin, start(number + 1)), {}};
    row.labels = row.ids;
    for (Index at = 0; mask_file_ && at < std::ssize(row.ids); ++at) {
      const Index flag = mask_[begin + at];
      if (flag == 0) row.labels[at] = no_target;
      if (flag == 0 || flag == 1 || rules().follows_first_release) continue;
      throw InputError(
          fmt::format("expected 0 or 1 at position {} in {}, found {}", at, mask_name(), flag));
    }
    return row;
  }

  std::string mask_name() const { return mask_file_.value().path().filename().string(); }

  void open_mask(const Path& path) {
    const MappedFile& mask = mask_file_.emplace(path);
    token_files.push_back(mask.watched());
    in_context(path.string(), [&] {
      const TokenLayout layout =
          TokenLayout::from_header(mask).value_or(TokenLayout{"bare", 0, mask.size()});
      if (layout.count != ids_.size()) {
        throw InputError(fmt::format("expected {} entries like {}, found {}", ids_.size(),
                                     file().path().filename().string(), layout.count));
      }
      mask_ = MappedArray(mask, layout.offset, layout.count, layout.type);
    });
  }

  void count_masked() {
    if (is_counted_whole()) return scan();
    Index longest = fitting_length(0);
    for (Index number = 1; number + 1 < std::ssize(starts_); ++number)
      longest = std::max(longest, fitting_length(number));
    estimate(mask_file_.value(), longest);
    summary.fingerprint = hash_with(
        summary.fingerprint,
        {reinterpret_cast<const char*>(starts_.data()), static_cast<std::size_t>(bytes())});
  }

  void describe(const TokenLayout& layout) {
    const std::string name = file().path().string();
    const std::string table = document_table_of(file().path()).filename().string();
    const Index rest = ids_.size() - start(size());
    summary.notes.push_back(fmt::format(
        "{}: {} tokens of {} ({}{}{}){}", name, ids_.size(), layout.type.name(), layout.format,
        mask_file_ ? ", with " + mask_name() : "", starts_.empty() ? "" : " and " + table,
        rest == 0 ? "" : fmt::format("; the last {} fill no row and are left out", rest)));
    if (mask_file_ && starts_.empty() && table.starts_with("token_ids_part_")) {
      summary.notes.push_back(fmt::format(
          "warning: {} has no {} beside it, so rows are windows that cut across its chats", name,
          table));
    }
    constexpr Index long_run = 256;
    const std::string_view stored = file().bytes();
    if (layout.offset == 0 && !mask_file_ && file().size() >= long_run &&
        stored.find_first_not_of('\0', stored.size() - long_run) == std::string_view::npos) {
      summary.notes.push_back(
          fmt::format("warning: {} ends in a long run of zeros, as a writer that was killed leaves "
                      "it; they will be trained on as token 0",
                      name));
    }
  }

  MappedArray ids_;
  Index window_;
  std::optional<MappedFile> mask_file_;
  MappedArray mask_;
  std::vector<Index> starts_;  ///< Of the documents, if the rows are no windows.
};

std::unique_ptr<MappedExamples> open_token_stream(const Path& path, const ExampleRules& rules,
                                                  int token_bytes,
                                                  const std::optional<Path>& mask) {
  const MappedFile file(path);
  if (!mask) file.expect_random_reads();
  const TokenLayout layout = in_context(path.string(), [&] {
    if (file.bytes().starts_with("version https://git-lfs") || file.bytes().starts_with("PK\3\4")) {
      throw InputError("expected tokens, found a Git LFS pointer or a ZIP archive");
    }
    const std::optional<TokenLayout> stated = TokenLayout::from_header(file);
    if (stated && stated.value().is_boolean && !rules.follows_first_release) {
      throw InputError("expected tokens, found an array of booleans, as a mask is");
    }
    return stated ? stated.value() : TokenLayout::of_bare(file, rules.vocabulary, token_bytes);
  });
  return std::make_unique<TokenRows>(file, rules, layout, mask);
}

}  // namespace

bool is_hdf5_file(const Path& path) { return first_bytes(path) == "\x89HDF\r\n\x1a\n"; }

bool is_token_file(const Path& path) {
  return path.extension() == ".npy" || path.extension() == ".bin" || is_hdf5_file(path) ||
         first_bytes(path).starts_with("\x93NUMPY");
}

std::unique_ptr<MappedExamples> open_token_file(const Path& path, const ExampleRules& rules,
                                                int token_bytes) {
  if (rules.classifies) {
    throw InputError(path.string() + ": --task classify needs labels, which this token file lacks");
  }
  const Path index = Path(path).replace_extension(".idx");
  const bool has_index = path.extension() == ".bin" && is_present(index);
  const std::optional<Path> mask =
      in_context(path.string(), [&] { return find_label_mask(path, rules.follows_first_release); });
  if (has_index && mask) {
    throw InputError(
        fmt::format("{}: the mask {} cannot be honoured beside Megatron's index; give both as "
                    "fields of records",
                    path.string(), mask.value().filename().string()));
  }
  std::unique_ptr<MappedExamples> examples =
      has_index ? open_megatron_file(path, index, rules)
                : open_token_stream(path, rules, token_bytes, mask);
  examples->check_samples();
  return examples;
}

}  // namespace lockstep
