INTERFACE = 2
NAME = "correlate"
AXES = ("n", "f")
INPUTS = {"signal": ("n + f - 1",), "filter": ("f",)}
OUTPUTS = {"out": ("n",)}
FAMILIES = {
    "windowed": {
        "source": "constant.cu",
        "entry": "correlate",
        "arguments": ("out", "signal", "n", "f"),
        "constants": {"d_filter": "filter"},
        "parameters": {"block_size": (64, 128)},
        "block": lambda block_size: block_size,
        "grid": lambda n, block_size: -(-n // block_size),
        "shared_bytes": lambda f, block_size: 4 * (block_size + f - 1),
    },
}


def reference(signal, filter):
    return signal.unfold(0, len(filter), 1) @ filter
