"""Edited videos with known fake stretches, and how well a run finds them.

python -m benchmarks.edits make CLIPS RUN OUT    (CLIPS has real/ and fake/, and RUN is validated)
python -m benchmarks.edits score OUT RUN
python -m benchmarks.edits whole CLIPS RUN       (unedited clips, against the plain mean of every sampled frame)

An edit loops a real clip. Another clip replaces it for a while, appears beside it, or appears small in a corner.
Each edit with a fake has a control, in which that other clip is real. Fakes are only those that the run calls fake,
since this measures the search and the pooling, and not the network.
"""

import argparse
import json
import math
import subprocess
from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score

import facetell
from facetell.tasks.deepfake import inference

SIDE, RATE = 540, 10
LENGTHS = (20, 20, 30, 20, 60, 20, 30, 120, 20, 30, 60, 600)  # seconds
LAYOUTS = {  # the canvas, the other clip's side, and its place
    "splice": ("null", SIDE, "0:0"),
    "guest": (f"pad={2 * SIDE}:{SIDE}", SIDE, f"{SIDE}:0"),
    "inset": (f"scale={2 * SIDE}:{2 * SIDE},pad=1920:1080", SIDE * 2 // 3, "1500:100"),
}


def ffmpeg(inputs, graph, seconds, out):
    sources = [part for path in inputs for part in ("-i", path)]
    options = f"-t {seconds} -an -c:v libx264 -preset ultrafast -crf 18 -g 50 -pix_fmt yuv420p".split()
    subprocess.run(["ffmpeg", "-v", "error", "-y", *sources, "-filter_complex", graph, *options, out], check=True)
    return out


def answers(folder, run):
    return {row.id: row.answer for row in facetell.submit(folder, run, None).results if row.result.status == "ok"}


def make(clips, run, out, count=24):
    (out / "sources").mkdir(parents=True)
    (out / "edits").mkdir()
    for label in ("real", "fake"):
        for name, answer in answers(clips / label, run).items():
            x0, y0, x1, y1 = np.median([face.box for face in answer.people[0].boxes], axis=0)
            side = "min(iw\\,ih)"
            square = f"crop={side}:{side}:{(x0 + x1) / 2}-ow/2:{(y0 + y1) / 2}-oh/2,scale={SIDE}:{SIDE},fps={RATE}"
            ffmpeg([clips / label / name], f"{square},setsar=1", 10, out / "sources" / f"{label}-{Path(name).stem}.mp4")
    verdicts = {name: answer.verdict for name, answer in answers(out / "sources", run).items()}
    reals = [name for name in verdicts if name.startswith("real")]
    fakes = [name for name, verdict in verdicts.items() if name.startswith("fake") and verdict == "fake"]
    print(f"{len(fakes)} of {len(verdicts) - len(reals)} fakes are called fake")

    rng, rows, loop = np.random.default_rng(1), [], f"loop=-1:{10 * RATE},setpts=N/{RATE}/TB"
    for number, layout in zip(range(count), cycle(LAYOUTS), strict=False):
        seconds, lasting = LENGTHS[(number + number // len(LENGTHS) * 2) % len(LENGTHS)], rng.uniform(2, 10)
        start, (host, visitor) = rng.uniform(1, seconds - lasting - 1), rng.choice(reals, 2, replace=False)
        canvas, side, place = LAYOUTS[layout]
        graph = f"[0]{canvas},{loop}[a];[1]scale={side}:{side},{loop}[b];"
        graph += f"[a][b]overlay={place}:enable=between(t\\,{start}\\,{start + lasting})"
        for is_fake, other in ((True, rng.choice(fakes)), (False, visitor)):
            name = f"{number:02}-{layout}-{'fake' if is_fake else 'control'}.mp4"
            ffmpeg([out / "sources" / own for own in (host, other)], graph, seconds, out / "edits" / name)
            about = {"name": name, "layout": layout, "seconds": seconds, "fake": is_fake, "sources": [host, other]}
            rows.append(about | {"start": start, "end": start + lasting})
    (out / "truth.json").write_text(json.dumps(rows))


def score(out, run):
    edits, sources = (answers(out / name, run) for name in ("edits", "sources"))
    table = pd.DataFrame(json.loads((out / "truth.json").read_text()))

    def overlap(row):
        times = np.arange(0, row.seconds, 0.01)
        found = np.zeros(len(times), bool)
        for start, end, _ in (segment for person in edits[row["name"]].people for segment in person.segments):
            found |= (start <= times) & (times < end)
        true = (row.start <= times) & (times < row.end)
        return (found & true).sum() / (found | true).sum()

    table["flagged"] = [edits[name].verdict == "fake" for name in table["name"]]
    table["source_flagged"] = [any(sources[name].verdict == "fake" for name in own) for own in table["sources"]]
    table["iou"] = table.apply(overlap, axis=1)
    table["probability"] = [edits[name].probability for name in table["name"]]
    table["over_half"] = table["probability"] > 0.5
    table["reason"] = [edits[name].reason for name in table["name"]]
    for keys in (["fake"], ["fake", "layout"]):
        print(table.groupby(keys)[["flagged", "source_flagged", "over_half", "iou"]].mean().round(3))
    reals = [answer.verdict == "fake" for name, answer in sources.items() if name.startswith("real")]
    print(f"{sum(reals)} of {len(reals)} real sources are flagged")
    print(table[table["flagged"] != table["fake"]].drop(columns=["layout", "fake"]).round(2).to_string())


def whole(clips, run):
    model, paths = facetell.load(run), sorted(clips.glob("*/*.mp4"))
    targets = np.array([path.parent.name == "fake" for path in paths])
    answers = [model.predict(path) for path in paths]
    ours = np.array([answer.probability for answer in answers])
    print(f"{np.mean([answer.evidence['counts']['frames'] for answer in answers]):.1f} frames a clip are scored")
    inference.CLEAR, inference.AGREEING = math.inf, -1  # so that no frame is spared

    def plain_mean(answer):
        people = [np.array([face.probability for face in person.boxes], float) for person in answer.people]
        persistent = [own for own in people if len(own) >= 0.3 * max(map(len, people)) and np.isfinite(own).any()]
        return 1 / (1 + np.exp(-max(np.nanmean(np.log(own / (1 - own))) for own in persistent)))

    plain = np.array([plain_mean(model.predict(path)) for path in paths])
    print(f"{len(paths)} clips. The probabilities differ by {np.abs(ours - plain).mean():.4f} on average")
    draws = np.random.default_rng(0).integers(len(paths), size=(500, len(paths)))
    for metric in (roc_auc_score, log_loss):
        gains = [metric(targets[own], ours[own]) - metric(targets[own], plain[own]) for own in draws]
        low, high = np.percentile(gains, [2.5, 97.5])
        figures = f"{metric(targets, ours):.3f} against {metric(targets, plain):.3f}"
        print(f"{metric.__name__}: {figures}, a difference of {low:+.3f} to {high:+.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["make", "score", "whole"])
    parser.add_argument("paths", type=Path, nargs="+")
    arguments = parser.parse_args()
    {"make": make, "score": score, "whole": whole}[arguments.step](*arguments.paths)
