"""Training hyperparameters, chosen from the architecture and the size of the dataset."""

from dataclasses import asdict, dataclass
from typing import Any, Self

from soyedge_trainer.networks.registry import DEFAULT_MIN_CROP
from soyedge_trainer.options import Options

_STORED_KEYS = {  # the fields that have another name in run.json
    "batch_size": "batch",
    "min_crop": "closest",
    "max_crop": "widest",
    "composite_fraction": "scene_share",
}


@dataclass(frozen=True)
class Recipe:
    epochs: int
    learning_rate: float = 4e-3
    weight_decay: float = 0.05
    label_smoothing: float = 0.05
    batch_size: int = 32
    muon: bool = False  # optimize the convolutions with Muon instead of AdamW
    min_crop: float = DEFAULT_MIN_CROP  # the fraction of an image's width that a sample spans
    max_crop: float = 1.12
    distortion: float = 1  # scales the random stretch and oblique rotation
    motion_blur: float = 0  # probability per sample
    composite_fraction: float = 0  # the fraction of each batch that is copy-paste composites
    window_fraction: float = 0  # the fraction of the other samples that are window-sized crops
    mosaic_fraction: float = 0  # the fraction of them that are mosaics with healthy images
    symptom_vote: bool = False  # conversion adds the dense head's strongest cell to the logits
    progressive_resizing: bool = False  # start on smaller inputs, which train twice as fast
    balanced: bool = True  # oversample rare classes
    keep_last: bool = False  # keep the last epoch's weights regardless of validation
    plain: bool = False  # as in the papers: no augmentation and a constant learning rate

    def to_json(self) -> dict[str, Any]:
        return {_STORED_KEYS.get(name, name): value for name, value in asdict(self).items()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        names = {key: name for name, key in _STORED_KEYS.items()}
        return cls(**{names.get(key, key): value for key, value in stored.items()})

    def get_average_decay(self, epoch: int) -> float:
        """Return the decay of a weight average that spans a tenth of the elapsed epochs."""
        return 0 if self.plain or self.keep_last else 1 - 1 / (1 + epoch / 10)

    def get_input_size(self, epoch: int, full_size: int) -> int:
        progress = (epoch + 1) / self.epochs
        if not self.progressive_resizing or progress > 0.7:
            return full_size
        return round(full_size * (0.6 if progress <= 0.35 else 0.8) / 32) * 32


def choose_recipe(
    options: Options,
    image_count: int,
    start: str,
    needs_uncropped_leaf: bool = False,
    has_new_classes: bool = True,
) -> Recipe:
    """Return the recipe for `image_count` training images. `start` is `InitialWeights.name`.

    needs_uncropped_leaf: a target, such as severity, would be wrong for a crop of the image.
    has_new_classes: the initial weights were not trained on every class.
    """
    if options.recipe == "paper":
        return Recipe(options.epochs or 100, 1e-3, 0, 0, balanced=False, plain=True)
    architecture = options.network.architecture
    budget = architecture.from_scratch if start == "scratch" else architecture.fine_tuning
    sample_count = budget.sample_count * max(1, image_count / 1000) ** 0.75
    # The learning rate for a new crop would overwrite what the weights have learned of this one.
    knows_crop = start == "another run" or not has_new_classes
    divisor = 4 if budget.muon and knows_crop else 1
    # Only uncropped images have severity and presence targets, so such runs need more of them.
    composite_fraction = budget.composite_fraction / (2 if needs_uncropped_leaf else 1)
    return Recipe(
        options.epochs or min(budget.max_epochs, max(12, round(sample_count / image_count))),
        budget.learning_rate / divisor,
        muon=budget.muon,
        min_crop=0.95 if needs_uncropped_leaf else budget.min_crop,
        distortion=0.25 if needs_uncropped_leaf else 1,
        window_fraction=0.8 * composite_fraction,
        mosaic_fraction=0 if needs_uncropped_leaf else 1.2 * composite_fraction,
        composite_fraction=composite_fraction,
        symptom_vote=composite_fraction > 0 and not needs_uncropped_leaf,
        progressive_resizing=budget.progressive,
    )


def make_pretraining_recipe(epochs: int) -> Recipe:
    # Distillation targets are valid for any crop, so the crop range is wider than labels allow.
    return Recipe(
        epochs,
        learning_rate=6e-3,
        weight_decay=0.02,
        batch_size=64,
        muon=True,
        min_crop=0.5,
        max_crop=1.3,
        motion_blur=0.05,
        balanced=False,
        keep_last=True,
    )
