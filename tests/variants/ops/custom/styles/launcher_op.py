import torch

INTERFACE = 2
NAME = "global_norm"
AXES = ("N",)
INPUTS = {"x": ("N",)}
OUTPUTS = {"norm": ()}
reference = torch.linalg.vector_norm
FAMILIES = {
    "two_launches": {
        "source": "launcher.cu",
        "entry": "global_norm",
        "arguments": ("norm", "partials", "x", "N", "block_size"),
        "scratch": {"partials": lambda N, block_size: (-(-N // block_size),)},
        "parameters": {"block_size": (64, 256), "BLOCK_THREADS": (64, 128)},
    },
}
