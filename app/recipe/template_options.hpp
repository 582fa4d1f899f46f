#pragma once

#include "app/options/options.hpp"
#include "io/chat/encoder_settings.hpp"

namespace lockstep {

/// The recipe's options for the chat template and for special tokens in the data.
void declare_template(OptionList& list, EncoderSettings& encoding);
void settle_template(const Options& options, EncoderSettings& encoding);

}  // namespace lockstep
