"""The registry of architectures. It imports no TensorFlow, so options and runs load without it.

To add a family, write `FAMILY.py` in this package with `build_features(pixels, network)`, and add
an entry to `ARCHITECTURES`. Hyperparameters that a run must record go in a subclass of `Shape`.
"""

from dataclasses import dataclass
from typing import NamedTuple

DEFAULT_MIN_CROP = 0.62  # a tighter crop can miss the only lesion, which makes the label wrong


@dataclass(frozen=True)
class Shape:
    """A builder's hyperparameters. Each run stores its own, so registry entries may change."""

    input_size: int

    @property
    def output_stride(self) -> int:
        """Input pixels per cell of the last feature map."""
        return 32

    @property
    def pooled(self) -> bool:
        """Whether the head is global average pooling, which allows any input size and heat maps."""
        return True


@dataclass(frozen=True)
class DdcpShape(Shape):
    first_filters: int
    first_kernel: int
    first_stride: int
    second_filters: int
    sgefa_inner: int
    sgefa_outer: int
    depthwise_kernel: int
    fusion: int
    fusion_stride: int
    head: int
    residual_blocks: int = 0  # at the end of the input membrane; the paper has none

    @property
    def output_stride(self) -> int:
        return self.first_stride * 8 * self.fusion_stride


@dataclass(frozen=True)
class HcmcnetShape(Shape):
    width: int
    entry_stride: int
    head: int
    fully_connected: int = 0  # units after flattening, as in the paper; 0 selects pooling
    stem_filters: int = 0  # of DDC-P's stem, which all branches share; with 0, each reads pixels

    @property
    def output_stride(self) -> int:
        return 32 if self.stem_filters else self.entry_stride * 8

    @property
    def pooled(self) -> bool:
        return not self.fully_connected


class Budget(NamedTuple):
    """Training defaults for up to 1,000 images. `Recipe` documents the shared fields."""

    sample_count: int  # augmented samples over all epochs
    max_epochs: int
    learning_rate: float
    progressive: bool = False  # progressive resizing
    muon: bool = False
    composite_fraction: float = 0
    min_crop: float = DEFAULT_MIN_CROP


_FROM_SCRATCH = Budget(110_000, 400, 4e-3, muon=True, composite_fraction=0.25, progressive=True)
_FINE_TUNING = Budget(45_000, 300, 6e-3, muon=True, composite_fraction=0.25, min_crop=0.78)


class Architecture(NamedTuple):
    family: str  # the module in this package that builds it
    shape: Shape
    options: tuple[str, ...] = ()  # the fields of `Network` that apply to it
    from_scratch: Budget = _FROM_SCRATCH
    fine_tuning: Budget = _FINE_TUNING
    has_bundled_weights: bool = False
    membranes: int | None = None


_DDCP_OPTIONS, _HCMCNET_OPTIONS = ("membranes", "efa"), ("branches", "dynamic_attention")
_BASELINE = Architecture(
    "baseline", Shape(224), ("imagenet",), Budget(90_000, 100, 1e-3), Budget(25_000, 100, 1e-3)
)

ARCHITECTURES = {
    "ddcp": Architecture(
        "ddcp",
        DdcpShape(
            input_size=192,
            first_filters=24,
            first_kernel=4,
            first_stride=4,
            second_filters=48,
            sgefa_inner=48,
            sgefa_outer=48,
            depthwise_kernel=5,
            fusion=128,
            fusion_stride=1,
            head=384,
            residual_blocks=3,
        ),
        _DDCP_OPTIONS,
        has_bundled_weights=True,
        membranes=2,
    ),
    "ddcp-paper": Architecture(
        "ddcp",
        DdcpShape(
            input_size=256,
            first_filters=16,
            first_kernel=3,
            first_stride=2,
            second_filters=32,
            sgefa_inner=32,
            sgefa_outer=64,
            depthwise_kernel=3,
            fusion=128,
            fusion_stride=2,
            head=256,
        ),
        _DDCP_OPTIONS,
        membranes=4,
    ),
    "hcmcnet": Architecture(
        "hcmcnet",
        HcmcnetShape(input_size=192, width=16, entry_stride=1, head=384, stem_filters=48),
        _HCMCNET_OPTIONS,
        has_bundled_weights=True,
    ),
    # The flattening head needs a fixed input size and a low learning rate.
    "hcmcnet-paper": Architecture(
        "hcmcnet",
        HcmcnetShape(input_size=227, width=32, entry_stride=1, head=64, fully_connected=512),
        _HCMCNET_OPTIONS,
        from_scratch=Budget(50_000, 100, 2e-4),
        fine_tuning=Budget(50_000, 100, 2e-4),
    ),
    "mobilenetv3-small": _BASELINE,  # Howard et al. 2019, arXiv:1905.02244
    "mobilenetv2": _BASELINE,  # Sandler et al. 2018, arXiv:1801.04381
    "densenet121": _BASELINE,  # Huang et al. 2017, arXiv:1608.06993
    "efficientnetb0": _BASELINE,  # Tan and Le 2019, arXiv:1905.11946
    "inceptionv3": _BASELINE,  # Szegedy et al. 2016, arXiv:1512.00567
    "resnet50": _BASELINE,  # He et al. 2016, arXiv:1512.03385
    "resnet101": _BASELINE,
    "vgg16": _BASELINE,  # Simonyan and Zisserman 2015, arXiv:1409.1556
}
