"""The `device` argument of the functions that can run on a GPU."""

from recurra.errors import InputError, check_choice, import_extra

DEVICES = ("cpu", "cuda")


def check_device(device: object, client: object = None) -> str:
    """Return `device`, or raise `InputError` if it is unknown, unavailable or combined with a `client`."""
    device = check_choice(device, "device", DEVICES)
    if device == "cuda":
        if client is not None:
            raise InputError("device='cuda' runs in this process; omit client, or pass device='cpu'")
        from numba import config

        if not vars(config)["ENABLE_CUDASIM"]:
            import_extra("numba_cuda", "cuda", "device='cuda'")
        from recurra.runtime.cuda import cuda

        if not cuda.is_available():
            raise InputError(
                "device is 'cuda', but no NVIDIA GPU is available; check the driver with nvidia-smi, "
                "or pass device='cpu'"
            )
    return device
