"""Which formats of numbers a device computes in quickly."""

import torch


def has_bfloat16(device: torch.device) -> bool:
    """Tell whether the hardware has bfloat16. Emulated, it is many times slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    return device.type == "cpu" and any(capabilities.get(x) for x in ("avx512_bf16", "amx_bf16"))
