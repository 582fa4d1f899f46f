#include "io/sources/data_file_names.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <span>

#include "io/text/text.hpp"

namespace lockstep {
namespace {

/// `words` has spaces between its words.
bool is_word_of(std::string_view word, std::string_view words) {
  if (word.empty()) return false;
  for (std::size_t at = 0; at < words.size();) {
    const std::size_t end = std::min(words.find(' ', at), words.size());
    if (words.substr(at, end - at) == word) return true;
    at = end + 1;
  }
  return false;
}

std::vector<std::string> words_in_name(const std::string& name) {
  std::vector<std::string> words;
  for (std::size_t at = 0; at < name.size();) {
    const std::size_t end = std::min(name.find_first_of("-._ 0123456789", at), name.size());
    if (end > at) words.push_back(name.substr(at, end - at));
    at = end + 1;
  }
  return words;
}

bool is_prose_ending(const std::string& ending) {
  return is_word_of(ending, ".txt .text .raw .md .markdown");
}

/// "citation.jsonl" and "license_plates.txt" are data, while "DATA_LICENSE" is not.
bool is_notice_file(const Path& path) {
  if (has_data_ending(path) && !is_prose_ending(ending_of(path))) return false;
  const std::string name = path.filename().string();
  const std::string stem = name.substr(0, name.find('.'));
  const auto is_telling = [](const std::string& word) {
    return is_word_of(word, "README LICENSE LICENCE LICENSES COPYING NOTICE NOTICES CITATION");
  };
  return in_lower_case(name).starts_with("readme") ||
         std::ranges::any_of(words_in_name(name), is_telling) ||
         is_word_of(stem, "AUTHORS CHANGES CONTRIBUTORS CREDITS MANIFEST TERMS TODO VERSION") ||
         is_word_of(in_lower_case(stem),
                    "license licence copying copyright notice citation changelog contributing "
                    "code_of_conduct terms_of_use datasheet datacard data_card dataset_card "
                    "dataset-card checksum checksums md5sum md5sums sha1sums sha256sum sha256sums "
                    "sha512sums _success _metadata _common_metadata");
}

bool is_metadata_file(const std::string& name) {
  return is_word_of(name,
                    "dataset_info.json dataset_infos.json dataset_dict.json state.json config.json "
                    "croissant.json dataset-metadata.json datapackage.json metadata.json "
                    "manifest.json stats.json statistics.json checksums.json tokenizer.json "
                    "tokenizer_config.json special_tokens_map.json vocab.json vocab.txt merges.txt "
                    "classes.txt labels.txt requirements.txt thumbs.db desktop.ini") ||
         (name.starts_with("cache-") && name.ends_with(".arrow")) ||  // What `map` leaves behind.
         name.ends_with(":zone.identifier");
}

bool is_backup_file(const std::string& name, const std::string& ending) {
  return name.ends_with('~') || name.starts_with("~$") ||
         (name.starts_with('#') && name.ends_with('#')) ||
         is_word_of(ending,
                    ".bak .backup .old .orig .rej .save .swp .tmp .part .partial .crdownload "
                    ".incomplete .lock");
}

}  // namespace

std::string ending_of(Path path) {
  const std::string ending = in_lower_case(path.extension().string());
  return is_word_of(ending, ".gz .zst .zstd") ? ending_of(path.replace_extension()) : ending;
}

bool is_markdown(const Path& path) { return is_word_of(ending_of(path), ".md .markdown"); }

bool has_data_ending(const Path& path) {
  const std::string ending = ending_of(path);
  return is_prose_ending(ending) ||
         is_word_of(ending,
                    ".json .jsonl .ndjson .csv .tsv .tab .parquet .arrow .feather .npy .bin .idx "
                    ".h5 .hdf5");
}

bool is_side_file(const Path& path, bool reads_any_text) {
  const std::string name = in_lower_case(path.filename().string());
  const std::string ending = ending_of(path);
  const bool is_script =
      is_word_of(name, "makefile dockerfile") ||
      is_word_of(ending,
                 ".py .ipynb .sh .bash .sbatch .bat .ps1 .r .pl .js .yaml .yml .toml .ini .cfg "
                 ".log .html .htm .css .rst .tex");
  return is_notice_file(path) || is_metadata_file(name) || is_backup_file(name, ending) ||
         (is_script && !reads_any_text) ||
         is_word_of(ending,
                    ".md5 .sha1 .sha256 .sha512 .crc .sig .asc .cff .bib .png .jpg .jpeg .gif .svg "
                    ".webp .bmp .ico .tif .tiff .wav .mp3 .flac .ogg .mp4 .pdf .doc .docx .pptx "
                    ".xls .xlsx .zip .tar .tgz .7z .rar .pyc .pkl .so .o");
}

std::string split_named_in(const std::string& name) {
  std::string split;
  // The words are those of the datasets library. The last one counts, as in "human_eval_train".
  for (const std::string& word : words_in_name(in_lower_case(name))) {
    if (is_word_of(word, "train training")) split = "train";
    if (is_word_of(word, "validation valid dev val")) split = "validation";
    if (is_word_of(word, "test testing eval evaluation")) split = "test";
  }
  return split;
}

std::string some_of(const std::vector<std::string>& names) {
  const std::size_t shown = std::min<std::size_t>(names.size(), 20);
  return fmt::format("{}{}", fmt::join(std::span(names).first(shown), ", "),
                     shown < names.size() ? fmt::format(" and {} more", names.size() - shown) : "");
}

}  // namespace lockstep
