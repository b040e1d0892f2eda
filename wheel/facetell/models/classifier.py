"""Any timm model as a classifier."""

from collections.abc import Sequence

from torch import Tensor, nn

from facetell.models.encoder import TakesPixels, create_encoder


class Classifier(TakesPixels):
    """Pictures → (N, outputs) logits."""

    def __init__(
        self, encoder: str, outputs: int, size: int, mean: Sequence[float], std: Sequence[float], pretrained: bool
    ) -> None:
        super().__init__(mean, std)
        self.encoder = create_encoder(encoder, size, pretrained, num_classes=outputs)
        for head in self._heads():
            if pretrained and isinstance(head, nn.Linear):
                # timm scales a new head by its number of outputs, which for one output gives logits in the tens.
                nn.init.normal_(head.weight, std=0.01)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.encoder(self.normalise(pixels))

    def freeze_all_but_norms(self) -> None:
        """Leave only the normalisation layers and the head to be trained."""
        self.encoder.requires_grad_(False)
        for head in self._heads():
            head.requires_grad_(True)
        for module in self.encoder.modules():
            if "Norm" in type(module).__name__:  # torch's and timm's many kinds share no base class
                for parameter in module.parameters(recurse=False):
                    parameter.requires_grad_(True)

    def _heads(self) -> tuple[nn.Module, ...]:
        heads = self.encoder.get_classifier()
        return heads if isinstance(heads, tuple) else (heads,)  # a distilled model has two
