"""Named settings for the attribution task."""

from dataclasses import replace

from facetell.engine.training import Training
from facetell.tasks.attribution.task import Attribution

_V2_L = Attribution(
    encoder="tf_efficientnetv2_l.in21k_ft_in1k",
    size=384,
    crops=0,
    mix=1.0,
    shrink=1.0,
    training=Training(epochs=20, batch_size=16, accumulate=2, learning_rate=3e-4, ema=0.99),
)

RECIPES = {
    "quick": Attribution(),
    "v2-l": _V2_L,
    "v2-xl": replace(
        _V2_L,
        encoder="tf_efficientnetv2_xl.in21k_ft_in1k",
        size=512,
        training=replace(_V2_L.training, batch_size=4, accumulate=8),
    ),
    # Small enough to learn the demo's pictures from nothing, with nothing to download.
    "demo": Attribution(
        encoder="test_resnet",
        pretrained=False,
        size=48,
        crops=2,
        training=Training(epochs=20, batch_size=12, learning_rate=5e-3, ema=0.99),
    ),
}
