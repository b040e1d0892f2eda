"""Named settings for the deepfake task."""

from dataclasses import replace

from facetell.engine.training import Training
from facetell.tasks.deepfake.task import Deepfake

_DFDC_B4 = Deepfake(
    encoder="tf_efficientnet_b4.ns_jft_in1k",
    size=320,
    detector="retinaface",
    augment="heavy",
    training=Training(
        epochs=20, batch_size=24, optimizer="radam", learning_rate=2e-4, weight_decay=0, schedule="plateau"
    ),
)

RECIPES = {
    "quick": Deepfake(),
    "dfdc-b4": _DFDC_B4,
    "dfdc-b5": replace(_DFDC_B4, encoder="tf_efficientnet_b5.ns_jft_in1k"),
    "dino-norms": Deepfake(
        encoder="vit_small_patch14_dinov2.lvd142m",
        size=224,
        trainable="norms",
        augment="heavy",
        training=Training(weight_decay=0),
    ),
    # Small enough to learn the demo's clips from nothing, with nothing to download.
    "demo": Deepfake(
        encoder="resnet10t",
        pretrained=False,
        size=64,
        detector="mtcnn",
        augment="flip",
        cache_frames=10,
        frames=8,
        training=Training(epochs=40, batch_size=16, learning_rate=2e-3),
    ),
}
