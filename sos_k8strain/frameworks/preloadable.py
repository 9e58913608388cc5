"""The packages that the fork server may import. Each is tested to work in a fork as it does in a new interpreter."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Preloadable:
    late: tuple[str, ...] = ()  # its modules that it imports by itself when first needed
    files: tuple[str, ...] = ()  # that it reads as it is imported, from the working folder
    by_each_rank: bool = False  # it is not preloaded, but the imports below it still are


# Those of no framework. A framework names its own.
LIBRARIES: Mapping[str, Preloadable] = {
    "numpy": Preloadable(late=("numpy.random",)),
    "scipy": Preloadable(),
    "pandas": Preloadable(),
    "sklearn": Preloadable(),
    "matplotlib": Preloadable(files=("matplotlibrc", "~/.config/matplotlib/matplotlibrc")),
    "PIL": Preloadable(),
    "tqdm": Preloadable(),
    "yaml": Preloadable(),
    # What training scripts import above their framework. Any package that is not listed ends the preloading.
    **dict.fromkeys(("click", "hydra", "omegaconf", "rich"), Preloadable()),
    **dict.fromkeys(("datasets", "huggingface_hub", "safetensors", "tokenizers"), Preloadable()),
}
