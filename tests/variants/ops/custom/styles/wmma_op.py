INTERFACE = 2
NAME = "product"
AXES = ("M", "N", "K")
INPUTS = {
    "A": {"shape": ("M", "K"), "dtype": "float16"},
    "B": {"shape": ("N", "K"), "dtype": "float16"},
    "bias": {"shape": ("M", "N"), "optional": True},
}
OUTPUTS = {"C": ("M", "N")}
FAMILIES = {
    "tiles": {
        "source": "wmma.cu",
        "entry": "product",
        "arguments": ("C", "A", "B", "bias", "M", "N", "K"),
        "parameters": {"WARPS": (2, 4)},
        "constraints": {"it takes whole tiles": lambda M, N, K: M % 16 == N % 16 == K % 16 == 0},
        "block": lambda WARPS: 32 * WARPS,
        "grid": lambda M, N, WARPS: (-(-N // (16 * WARPS)), M // 16),
    },
}


def reference(A, B, bias):
    return (A.double() @ B.double().T + (0 if bias is None else bias)).float()
