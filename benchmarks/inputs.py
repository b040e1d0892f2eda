"""Small and large inputs of many kinds, made from a few clips with the ffmpeg command. They are for timing alone."""

import subprocess
from pathlib import Path

import numpy as np
from PIL import Image

import facetell
from benchmarks.clips import linked
from facetell.engine.data.inventory import list_media
from facetell.files import atomic
from facetell.media.pictures.images import cut, resize, square_around

H264 = ("-c:v", "libx264", "-preset", "veryfast")


def ffmpeg(out, *arguments):
    if not out.exists():
        with atomic(out) as scratch:
            subprocess.run(["ffmpeg", "-v", "error", *map(str, arguments), "-an", scratch], check=True)
    return out


def face_in(video):
    return facetell.FaceDetector("yunet").detect(facetell.read_frames(video, indices=[0]).pixels[0]).boxes[0]


class Inputs:
    """Each is made when it is first asked for, and kept in `folder`."""

    def __init__(self, videos, folder):
        self.clips, self.folder = list_media(Path(videos).absolute()), Path(folder).absolute()

    def video(self, kind):
        clip = self.clips[1]

        def scaled(height, *options):
            return "-i", clip, "-vf", f"scale=-2:{height}", *options

        def looped(source, times):
            return "-stream_loop", times - 1, "-i", source, "-c", "copy"

        recipes = {
            "360p, 3 frames": lambda: scaled(360, "-frames:v", 3, *H264),
            "360p, 10 s": lambda: scaled(360, *H264),
            "360p, 10 min": lambda: looped(self.video("360p, 10 s"), 60),
            "1080p, 1 min": lambda: looped(clip, 6),
            "1080p, 10 min": lambda: looped(clip, 60),
            "1080p HEVC, 5 s": lambda: scaled(1080, "-t", 5, "-c:v", "libx265", "-x265-params", "log-level=none"),
            "1080p VP9, 5 s": lambda: scaled(1080, "-t", 5, "-c:v", "libvpx-vp9", "-b:v", "3M", "-cpu-used", 5),
            "4K, 3 s": lambda: scaled(2160, "-t", 3, *H264),
            "1080p, ten faces, 5 s": lambda: (*self._ten_faces(), "-t", 5, *H264),
        }
        return ffmpeg(self.folder / (kind.replace(",", "").replace(" ", "-") + ".mp4"), *recipes[kind]())

    def photo(self, kind):
        """The first frame of that video."""
        video = self.video(kind)
        return ffmpeg(video.with_suffix(".jpg"), "-i", video, "-frames:v", 1, "-q:v", 2)

    def portraits(self):
        return [
            ffmpeg(self.folder / f"portrait{number}.jpg", "-i", clip, "-frames:v", 1, "-q:v", 2)
            for number, clip in enumerate(self.clips[1:3])
        ]

    def many(self, source, count):
        return linked(self.folder / f"{count}-of-{source.name}", [source], count)

    def pairs(self, real, count):
        """Labelled data: `count` links to a video, and as many to a copy with its face smeared."""
        fake = self.folder / f"smeared-{real.name}"
        if not fake.exists():
            x0, y0, x1, y1 = square_around(face_in(real), -0.3)
            ffmpeg(fake, "-i", real, "-vf", f"delogo={x0}:{y0}:{x1 - x0}:{y1 - y0}", *H264)
        folder = self.folder / f"{count}-pairs-of-{real.name}"
        linked(folder / "real", [real], count)
        linked(folder / "fake", [fake], count)
        return folder

    def crops(self, count):
        """Labelled face crops. The labels mean nothing."""
        faces = [self.folder / f"crop{number}.png" for number in range(len(self.clips) - 1)]
        for path, clip in zip(faces, self.clips[1:], strict=True):
            if not path.exists():
                frame = facetell.read_frames(clip, indices=[0]).pixels[0]
                Image.fromarray(resize(cut(frame, square_around(face_in(clip), 0.7)), (256, 256))).save(path)
        folder = self.folder / f"{count}-crops"
        linked(folder / "real", faces, count // 2)
        linked(folder / "fake", faces[::-1], count // 2)
        return folder

    def _ten_faces(self):
        clips, cells = self.clips[1:6], []
        for number, clip in enumerate(clips):
            x0, y0, x1, y1 = np.clip(square_around(face_in(clip), 1.2), 0, None)
            cells.append(f"[{number}]crop={x1 - x0}:{y1 - y0}:{x0}:{y0},scale=384:384,fps=30[cell{number}];")
        row = "".join(f"[cell{number}]" for number in range(5)) + "hstack=5,split[top][copy];[copy]hflip[low];"
        graph = "".join(cells) + row + "[top][low]vstack,pad=1920:1080:0:156,setsar=1"
        return *(part for clip in clips for part in ("-i", clip)), "-filter_complex", graph
