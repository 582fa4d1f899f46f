"""Writes tests/fixtures/nf4: a model that bitsandbytes quantised, and its decoded weights.

Run modules/bitsandbytes.sh first.
"""

import shutil
from pathlib import Path

import peer
import quantized
import torch

FIXTURES = Path(__file__).parents[1] / "fixtures"


def main() -> None:
    folder = FIXTURES / "nf4"
    shutil.rmtree(folder, ignore_errors=True)
    model = quantized.load(
        FIXTURES / "untied",
        torch.float16,
        bnb_4bit_use_double_quant=True,
        llm_int8_skip_modules=["lm_head", "model.layers.1.mlp.down_proj"],
    )
    model.save_pretrained(folder)
    plain = peer.load(FIXTURES / "untied")
    plain.load_state_dict(quantized.decoded_weights(model))
    # bitsandbytes decodes to the model's type, so nothing is rounded here.
    plain.half().save_pretrained(folder / "decoded")


if __name__ == "__main__":
    main()
