"""Where each face detector's weights are published."""

from pathlib import Path

from facetell.downloads import Weights

WEIGHTS = {
    "yunet": Weights.on_hub(
        "face_detection_yunet_2023mar.onnx",
        "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
        "opencv/face_detection_yunet",
        "3cc26e7f1014a5ee5d74a42acee58bafc9d0a310",
    ),
    "retinaface": Weights.at_url(
        "mobilenet0.25_Final.pth",
        "ed6fa7d45a5179f03cb5ce82c73b0c6711372968e53782e88395acee88d319e1",
        "https://raw.githubusercontent.com/biubug6/Face-Detector-1MB-with-landmark/"
        "2b075657aef954b9426f938ac7fce100b6910fe6/weights",
    ),
}


def detector_files(detector: str | None) -> list[Path]:
    """What a run must hold in order to use the detector offline."""
    return [WEIGHTS[detector].find()] if detector in WEIGHTS else []


def detector_packages(detector: str | None) -> list[str]:
    return ["facenet-pytorch"] if detector == "mtcnn" else []
