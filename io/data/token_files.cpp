#include "io/data/token_files.hpp"

#include <fmt/core.h>

namespace lockstep {
namespace {

std::string first_bytes(const Path& path) {
  std::string start;
  std::error_code unreadable;
  if (is_regular_file(path, unreadable)) File::open(path).read_more(8, start);
  return start;
}

/// Rows of one length: windows on a stream of tokens, or the rows of an array.
class TokenWindows final : public MappedExamples {
 public:
  TokenWindows(const MappedFile& tokens, const ExampleRules& wanted, const TokenLayout& layout)
      : MappedExamples(tokens, wanted),
        ids_(tokens, layout.offset, layout.count, layout.type),
        window_(layout.row_length > 0 ? layout.row_length
                                      : std::clamp<Index>(layout.count, 1, wanted.max_length)) {
    const Path mask = tokens.path().parent_path() / "label_mask.npy";
    if (tokens.path().filename() == "input_ids.npy" && is_present(mask)) {
      open_mask(mask);
      scan();
    } else {
      summary.counts.add(facts(0), size());
      summary.counts.first_without_target = origin(0);
      summary.fingerprint = tokens.fingerprint(window_);
    }
    describe(layout);
  }

  Index size() const override { return ids_.size() / window_; }
  ExampleFacts facts(Index number) const override {
    if (mask_file_) return MappedExamples::facts(number);
    const Index kept = std::min(window_, rules().max_length);
    return {kept, kept - 1, kept < window_};
  }
  std::string origin(Index number) const override {
    return fmt::format("{} row {} (from token {})", file().path().string(), number + 1,
                       number * window_);
  }

 private:
  Example whole(Index number) const override {
    const Index begin = number * window_;
    Example row{ids_.tokens(begin, begin + window_), {}};
    row.labels = row.ids;
    for (Index at = 0; mask_file_ && at < window_; ++at) {
      if (mask_[begin + at] == 0) row.labels[at] = no_target;
    }
    return row;
  }

  void open_mask(const Path& path) {
    const MappedFile& mask = mask_file_.emplace(path);
    token_files.push_back(mask.watched());
    in_context(path.string(), [&] {
      const TokenLayout layout =
          TokenLayout::from_header(mask).value_or(TokenLayout{"bare", 0, mask.size()});
      if (layout.count != ids_.size()) {
        throw InputError(fmt::format("expected {} entries like input_ids.npy, found {}",
                                     ids_.size(), layout.count));
      }
      mask_ = MappedArray(mask, layout.offset, layout.count, layout.type);
    });
  }

  void describe(const TokenLayout& layout) {
    const std::string name = file().path().string();
    const Index rest = ids_.size() % window_;
    summary.notes.push_back(fmt::format(
        "{}: {} tokens of {} ({}{}){}", name, ids_.size(), layout.type.name(), layout.format,
        mask_file_ ? ", with label_mask.npy" : "",
        rest == 0 ? "" : fmt::format("; the last {} fill no row and are left out", rest)));
    constexpr Index long_run = 256;
    const std::string_view bytes = file().bytes();
    if (layout.offset == 0 && !mask_file_ && file().size() >= long_run &&
        bytes.find_first_not_of('\0', bytes.size() - long_run) == std::string_view::npos) {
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
};

std::unique_ptr<MappedExamples> open_token_stream(const Path& path, const ExampleRules& rules,
                                                  int token_bytes) {
  const MappedFile file(path);
  if (path.filename() != "input_ids.npy") file.expect_random_reads();
  const TokenLayout layout = in_context(path.string(), [&] {
    if (file.bytes().starts_with("version https://git-lfs") || file.bytes().starts_with("PK\3\4")) {
      throw InputError("expected tokens, found a Git LFS pointer or a ZIP archive");
    }
    const std::optional<TokenLayout> stated = TokenLayout::from_header(file);
    return stated ? *stated : TokenLayout::of_bare(file, rules.vocabulary, token_bytes);
  });
  return std::make_unique<TokenWindows>(file, rules, layout);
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
  std::unique_ptr<MappedExamples> examples = path.extension() == ".bin" && is_present(index)
                                                 ? open_megatron_file(path, index, rules)
                                                 : open_token_stream(path, rules, token_bytes);
  examples->check_samples();
  return examples;
}

}  // namespace lockstep
