"""The convolutional autoencoder of Noering et al., whose filters learn the patterns of a one-hot image.

Training needs PyTorch. Applying a trained model does not.
"""

from recurra.errors import InputError
from recurra.methods import accept_options_dataclass
from recurra.methods.autoencoder.options import AutoencoderOptions
from recurra.methods.autoencoder.pipeline import apply_model, train_model
from recurra.methods.contract import SearchRequest, SearchResult


@accept_options_dataclass(AutoencoderOptions)
def search(request: SearchRequest, options: AutoencoderOptions) -> SearchResult:
    """Train a network and report its filters' peaks, or apply a trained `model`, or the one at a path."""
    if options.model is None:
        return train_model(request, options)
    defaults = vars(AutoencoderOptions(model=options.model))
    if changed := [(name, value) for name, value in vars(options).items() if value != defaults[name]]:
        name, value = changed[0]
        raise InputError(
            f"{name} is for training, but model is already trained; omit {name}={value!r} or model"
        )
    return apply_model(request, options.model)
