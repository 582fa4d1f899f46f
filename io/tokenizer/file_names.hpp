#pragma once

#include <array>
#include <filesystem>

namespace lockstep {

/// The files that can hold a vocabulary. Of those that a folder has, the first is used.
inline constexpr std::array vocabulary_files{
    "cl100k_base.tiktoken", "tokenizer.json", "tokenizer.model", "tiktoken.model",
    "vocab.json",           "vocab.txt",      "tekken.json",     "qwen.tiktoken"};
/// The other files that belong to a tokenizer.
inline constexpr std::array tokenizer_side_files{
    "merges.txt",        "tokenizer_config.json", "special_tokens_map.json",
    "added_tokens.json", "chat_template.jinja",   "chat_template.json",
};
/// The settings with which transformers prepares images, videos and sound for a model.
inline constexpr std::array processor_files{"preprocessor_config.json", "processor_config.json",
                                            "video_preprocessor_config.json"};

/// Whether the folder holds one of the `vocabulary_files`.
bool has_tokenizer(const std::filesystem::path& model_folder);

}  // namespace lockstep
