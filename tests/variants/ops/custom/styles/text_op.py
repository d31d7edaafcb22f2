from texts import COLUMN_SUMS

INTERFACE = 2
NAME = "column_sums"
AXES = ("R", "W")
VARYING = ("R",)
INPUTS = {"x": ("R", "W"), "weights": {"shape": ("R",), "optional": True}}
OUTPUTS = {"sums": ("W",)}
FAMILIES = {
    "chunks": {
        "text": COLUMN_SUMS,
        "entry": "column_sums",
        "arguments": ("sums", "partials", "counts", "x", "weights", "R", "W", "size"),
        "scratch": {
            "partials": lambda R, W, size: (-(-R // size), W),
            "counts": {"shape": ("R // size + 1",), "dtype": "int32", "zeroed": True},
        },
        "parameters": {"size": (4, 16)},
    },
}


def reference(x, weights):
    return x.sum(0) if weights is None else weights @ x
