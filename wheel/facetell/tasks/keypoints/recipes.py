"""Named settings for the keypoints task. The first three are those of Berkeley's CS194-26."""

from dataclasses import replace

from facetell.engine.training import Training
from facetell.tasks.keypoints.task import Keypoints

_CLASSIC = Keypoints(occlusion=0, test_ops=0)
_NOSE = replace(
    _CLASSIC,
    model="plain",
    points="nose",
    frame="picture",
    size=80,
    height=60,
    training=Training(folds=1, held_out=0.2, epochs=20, batch_size=4, weight_decay=0),
)

RECIPES = {
    "nose": _NOSE,
    "small": replace(
        _NOSE,
        points="all",
        size=240,
        height=180,
        channels=(12, 16, 20, 24, 30),
        kernels=(7, 5, 3, 3, 3),
        unpooled=1,
        hidden=600,
        training=replace(_NOSE.training, epochs=30),
    ),
    "resnet18": replace(
        _CLASSIC,
        model="regression",
        encoder="resnet18.a1_in1k",
        size=224,
        training=Training(folds=1, held_out=0.3, epochs=20, batch_size=16, weight_decay=0),
    ),
    "quick": Keypoints(),
    # Small enough to learn the demo's faces from nothing, with nothing to download.
    "demo": Keypoints(
        encoder="test_resnet",
        pretrained=False,
        size=64,
        detector="mtcnn",
        training=Training(epochs=25, batch_size=8, learning_rate=5e-3),
    ),
}
