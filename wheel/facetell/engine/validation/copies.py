"""Copy a run, with all that validation and inference need of it."""

from dataclasses import replace
from pathlib import Path

from facetell import ranks
from facetell.engine.data.folds import EXTRA_FOLDER, FOLDS_FILE
from facetell.engine.data.groups import THUMBNAILS_FILE
from facetell.engine.run import RUN_FILE, SAMPLE_FILE, Run
from facetell.errors import FacetellError
from facetell.files import copy
from facetell.outputs import claim_folder


def copy_run(run: Run, folder: Path) -> None:
    listings = [f"{place}{file}" for place in ("", f"{EXTRA_FOLDER}/") for file in (FOLDS_FILE, THUMBNAILS_FILE)]
    for file in (*run.hashes, *listings, SAMPLE_FILE, *(member.extras for member in run.members if member.extras)):
        if (run.folder / file).exists():
            copy(run.folder / file, folder / file)
    replace(run, folder=folder).save()


def copy_to_calibrate(run: Run, folder: Path) -> Run:
    """Collective: the copy in the folder, which is made unless an earlier attempt left it."""
    if folder.resolve() == run.folder.resolve():
        raise FacetellError(f"{folder}: thresholds from other data go into a copy. Choose another folder")
    claim_folder(folder, "run")
    if ranks.is_leader() and not (folder / RUN_FILE).exists():
        copy_run(replace(run, file_name=RUN_FILE), folder)
    ranks.gathered()
    if (found := Run.open(folder)).identity != run.identity:
        raise FacetellError(f"{folder} holds another run. Choose another folder")
    return found
