import json

import pytest
import torch

from facetell import FacetellError, tasks
from facetell.models.classifier import Classifier
from facetell.models.encoder import published_config
from facetell.models.operations import Operations, list_operations
from facetell.models.retinaface import RetinaFaceNet
from facetell.models.unet import UNet


def classifier(encoder):
    return Classifier(encoder, 1, 64, (0.5,) * 3, (0.25,) * 3, pretrained=False)


@pytest.mark.parametrize(
    "encoder", ["efficientnet_b0", "resnet10t", "convnext_atto", "test_vit", "legacy_xception", "densenet121"]
)
def test_a_unet_on_any_encoder_gives_the_classifiers_logits_and_a_mask(encoder):
    network = classifier(encoder)
    unet = UNet(network, 64).eval()
    pixels = torch.randint(0, 256, (3, 64, 64, 3), dtype=torch.uint8)
    logits, masks = unet(pixels, torch.tensor([True, False, True]))
    assert torch.allclose(logits, network(pixels), atol=1e-5)
    assert masks.shape[0] == 2
    assert unet(pixels, torch.zeros(3, dtype=torch.bool))[1] is None
    masks.sum().backward()
    assert next(network.parameters()).grad is not None


@pytest.mark.parametrize("encoder", ["test_vit", "deit_tiny_distilled_patch16_224"])
def test_only_norms_and_the_head_are_left_to_train(encoder):
    network = classifier(encoder)
    network.freeze_all_but_norms()
    trained = [name for name, parameter in network.named_parameters() if parameter.requires_grad]
    assert trained
    assert trained == [name for name, _ in network.named_parameters() if "norm" in name or "head" in name]


def test_every_recipe_names_an_encoder_that_timm_knows():
    every = tasks.Attribution, tasks.Deepfake, tasks.Keypoints
    encoders = {tasks.recipe(task.name, name).encoder for task in every for name in task.recipes}
    assert {len(published_config(encoder).mean) for encoder in encoders} == {3}


@pytest.mark.parametrize(("recipe", "outputs"), [("nose", 2), ("small", 116), ("resnet18", 116), ("quick", 116)])
def test_every_keypoint_network_gives_two_numbers_a_point(recipe, outputs):
    task = tasks.recipe("keypoints", recipe, {"annotated": 58, "mean": "0.5,0.5,0.5", "std": "1,1,1"})
    network = task.network(fresh=False).eval()
    assert network(torch.zeros(2, *task.shape[::-1], 3, dtype=torch.uint8)).shape == (2, outputs)
    if recipe == "small":
        assert network.body[-3].weight.shape == (600, 2880)


def test_a_misspelt_encoder_points_to_the_nearest():
    with pytest.raises(FacetellError, match=r"did you mean 'efficientnet_b0'\?$"):
        classifier("eficientnet_b0")


def test_retinaface_with_no_offsets_gives_its_anchors():
    network = RetinaFaceNet().eval()
    for parameter in (*network.boxes.parameters(), *network.points.parameters()):
        torch.nn.init.zeros_(parameter)
    rows = network(torch.zeros(2, 64, 96, 3, dtype=torch.uint8))
    assert rows.shape == (2, 2 * (8 * 12 + 4 * 6 + 2 * 3), 15)
    assert rows[0, 3, :6].tolist() == [2, -6, 22, 14, 12, 4]  # the first row's second cell, at size 20
    assert rows[0, -1, :4].tolist() == [80 - 128, 48 - 128, 80 + 128, 48 + 128]


@pytest.mark.parametrize(
    ("encoder", "trimmed"),
    [
        ("tf_efficientnetv2_b0", True),
        ("resnet10t", True),
        ("convnext_atto", True),
        ("test_vit", False),
        ("densenet121", False),
    ],
)
def test_stages_past_the_stride_are_dropped_where_an_encoder_has_any(encoder, trimmed):
    whole, early = (Classifier(encoder, 1, 64, (0.5,) * 3, (0.25,) * 3, False, stride) for stride in (None, 16))
    sizes = [sum(parameter.numel() for parameter in network.parameters()) for network in (whole, early)]
    assert (sizes[1] < sizes[0] / 2) == trimmed
    pixels = torch.randint(0, 256, (2, 64, 64, 3), dtype=torch.uint8)
    assert torch.allclose(UNet(early, 64).eval()(pixels, torch.ones(2).bool())[0], early(pixels), atol=1e-5)


@pytest.mark.parametrize("encoder", ["test_efficientnet", "test_vit"])
def test_a_list_of_operations_gives_the_networks_numbers_for_any_batch(encoder):
    network = Classifier(encoder, 3, 64, (0.5,) * 3, (0.2,) * 3, pretrained=False).eval()
    pixels = torch.randint(256, (5, 64, 64, 3), dtype=torch.uint8)
    listed = json.loads(json.dumps(list_operations(network, pixels[:1])))
    for count in (1, 5):
        torch.testing.assert_close(Operations(listed, network.state_dict())(pixels[:count]), network(pixels[:count]))
    for name in ("aten.from_file.default", "os.system.default"):
        with pytest.raises(ValueError, match="not an operation on tensors"):
            Operations(listed | {"steps": [["x", name, [], {}]]}, network.state_dict())
