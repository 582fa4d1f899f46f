"""bitsandbytes, and the models that transformers quantises with it."""

import functools
import importlib
import sys
from pathlib import Path

import peft
import torch
import transformers

INSTALLED = Path(__file__).parents[2] / ".deps/bitsandbytes"


@functools.cache
def bitsandbytes():
    """Imports what modules/bitsandbytes.sh installs, and has transformers and PEFT look again."""
    sys.path.append(str(INSTALLED))
    package = importlib.import_module("bitsandbytes")
    transformers.utils.is_bitsandbytes_available.cache_clear()
    peft.import_utils.is_bnb_available.cache_clear()
    peft.import_utils.is_bnb_4bit_available.cache_clear()
    importlib.reload(importlib.import_module("transformers.integrations.bitsandbytes"))
    torch.compiler.set_stance("force_eager")
    # On some processors it would evaluate in bf16, whatever type the model asks for.
    package.nn.modules.has_avx512bf16 = lambda: False
    return package


def load(folder, dtype=torch.float32, **settings):
    """Quantises a plain folder: to NF4, unless `settings` differ."""
    bitsandbytes()
    config = transformers.BitsAndBytesConfig(
        **{"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"} | settings
    )
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, quantization_config=config
    )


def decoded_weights(model):
    """In fp32, and with the names and shapes of a model that is not quantised."""
    weights = {name: weight.detach().float() for name, weight in model.named_parameters()}
    for name, module in model.named_modules():
        if isinstance(module, bitsandbytes().nn.Linear4bit):
            codes = module.weight
            matrix = bitsandbytes().functional.dequantize_4bit(codes.data, codes.quant_state)
            is_turned = module.source_cls is transformers.Conv1D
            weights[f"{name}.weight"] = (matrix.T if is_turned else matrix).float()
    return weights
