"""The method of the Deepfake Detection Challenge's winner, written afresh as a baseline.

OpenCV grabs every frame and retrieves the wanted ones, MTCNN looks at each at half size, and eager torch takes a
video's faces as one batch. Threads work on different videos.
"""

import cv2
import numpy as np
import torch
from facenet_pytorch import MTCNN
from PIL import Image
from safetensors.torch import load_file

from benchmarks.readers import read_with_opencv


class Winner:
    def __init__(self, run, frames):
        torch.set_num_threads(1)  # the videos' threads fill the cores already
        self.frames, self.size = frames, run.task.size
        self.detector = MTCNN(thresholds=[0.7, 0.8, 0.8])
        self.network = run.task.network(fresh=False).eval()
        self.network.load_state_dict(load_file(run.folder / run.members[0].weights))

    def crops(self, path):
        faces = []
        for frame in read_with_opencv(path, self.frames):
            boxes, _ = self.detector.detect(Image.fromarray(frame).resize((frame.shape[1] // 2, frame.shape[0] // 2)))
            for box in [] if boxes is None else boxes.astype(float) * 2:
                pad = (box[2:] - box[:2]) / 3
                x0, y0, x1, y1 = np.concatenate([box[:2] - pad, box[2:] + pad]).clip(0).astype(int)
                faces.append(cv2.resize(frame[y0:y1, x0:x1], (self.size, self.size), interpolation=cv2.INTER_AREA))
        return faces

    def predict(self, path):
        faces = self.crops(path)
        with torch.inference_mode():
            return self.network(torch.from_numpy(np.stack(faces))).sigmoid().mean().item() if faces else 0.5
