"""The peer of host_adamw.cpp, with its arguments and output: PyTorch's fused CPU AdamW."""

import json
import sys
import time

import torch
import transformers


def main() -> None:
    config, threads = sys.argv[1:]
    torch.set_num_threads(int(threads))
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig.from_json_file(config))
    parameters = list(model.parameters())
    for parameter in parameters:
        parameter.grad = 0.01 * torch.randn_like(parameter)
    optimizer = torch.optim.AdamW(parameters, lr=1e-4, weight_decay=0.1, fused=True)
    count = sum(parameter.numel() for parameter in parameters)
    for _ in sys.stdin:
        start = time.perf_counter()
        optimizer.step()
        print(json.dumps({"parameters": count, "seconds": time.perf_counter() - start}), flush=True)


if __name__ == "__main__":
    main()
