import pytest
from hypothesis import given
from hypothesis import strategies as st

from facetell import FacetellError, find_test_data, tasks
from facetell.engine.data.items import Item
from facetell.engine.settings import seconds
from tests.toy import submission_rows, write_items


@pytest.fixture(scope="module")
def items(tmp_path_factory):
    return write_items(tmp_path_factory.mktemp("items"), [1, 2, 3])


@given(
    separator=st.sampled_from([",", ";", "\t", "|", ", "]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    start=st.sampled_from(["", "\ufeff", "My sample\n\n", "Title{0}\n", "Sample, version 2\n", "sep={0}\n"]),
    quote=st.sampled_from(["", '"']),
    gap=st.sampled_from(["", "\n", "{0}\n"]),
)
def test_a_sample_reads_the_same_however_it_was_saved(items, separator, newline, start, quote, gap):
    lines = [
        separator.join(quote + cell + quote for cell in row) + "\n" + gap
        for row in (("ID", "p"), ("002", "0.5"), ("000", "0.5"))
    ]
    sample = items / "sample.csv"
    sample.write_bytes((start + "".join(lines)).format(separator).replace("\n", newline).encode())
    sheet = submission_rows([items], sample)
    assert (sheet.columns, sheet.items) == (
        ["ID", "p"],
        [("002", Item(items / "002.txt")), ("000", Item(items / "000.txt"))],
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"000.txt,0.5\n001.txt,0.5\n", "no header"),
        (b"id,p\n", "no rows"),
        (b"id,p\n000.txt,0,5\n", "line 2: 3 cells"),
        (b"id,p\nother,0.5\n", "none of its ids"),
        ("id,p\n000,0".encode("utf-16"), "not UTF-8"),
        (b"id,p,q\n000,0,0\n", "not the run's classes"),
    ],
)
def test_a_bad_sample_names_its_fault(items, tmp_path, content, cause):
    (tmp_path / "sample.csv").write_bytes(content)
    with pytest.raises(FacetellError, match=rf"sample\.csv.*{cause}"):
        submission_rows([items], tmp_path / "sample.csv")


def test_folders_as_users_have_them(tmp_path):
    for name in ("a/x.TXT", "b/c/x.TXT", "b/é ü.txt", "b/._x.txt", ".trash/y.txt", "b/notes.md"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "b/loop").symlink_to(tmp_path)
    assert [name for name, _ in submission_rows([tmp_path, tmp_path / "a"], None).items] == [
        "a/x.TXT",
        "b/c/x.TXT",
        "b/é ü.txt",
    ]
    (tmp_path / "sample.csv").write_text("id,p\nE\u0301 ü,0\n", "utf-8")
    assert submission_rows([tmp_path], tmp_path / "sample.csv").items[0][1] == Item(tmp_path / "b/é ü.txt")
    (tmp_path / "sample.csv").write_text("id,p\nx.TXT,0\n")
    with pytest.raises(FacetellError, match=r"line 2: x\.TXT may be"):
        submission_rows([tmp_path], tmp_path / "sample.csv")


@pytest.mark.parametrize("mount", ["dfdc", "competitions/dfdc", "datasets/someone/dfdc", "dfdc/wrapped"])
def test_test_data_is_found_under_either_mount_layout(mount, tmp_path):
    for folder in (f"{mount}/test_videos", f"{mount}/train_sample_videos", "bundle", "datasets/someone/other"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / mount / "sample_submission.csv").touch()
    assert find_test_data(tmp_path) == (tmp_path / mount / "test_videos", tmp_path / mount / "sample_submission.csv")
    with pytest.raises(FacetellError, match="Attach the competition"):
        find_test_data(tmp_path / "bundle")


def test_a_listing_gives_files_their_ids_wherever_the_download_put_them(tmp_path):
    test = write_items(tmp_path / "mount/Data/Data/Test", [1, 2])
    write_items(tmp_path / "mount/Data/Data/Training", [1, 2, 3])
    listing, sample = tmp_path / "mount/test.csv", tmp_path / "mount/sample_submission.csv"
    listing.write_text("ID,path\n0,Data/Test/001.txt\n01,Data\\Test\\000.txt\n2,Data/Test/002.txt\n")
    sample.write_text("TARGET,ID\n0,1\n0,2\n0,0\n")
    assert find_test_data(tmp_path) == (listing, sample)
    sheet = submission_rows([listing], sample)
    absent = tmp_path / "mount/Data/Test/002.txt"
    assert sheet.items == [("1", Item(test / "000.txt")), ("2", Item(absent)), ("0", Item(test / "001.txt"))]
    listing.write_text("ID,path\n0,Data/Test/001.txt\n0,Data/Test/000.txt\n")
    with pytest.raises(FacetellError, match="line 3: 0 is already on line 2"):
        submission_rows([listing], None)


def test_durations():
    assert [seconds(text) for text in ("45", "45s", "30m", "8h 30M", "1.5h", 2)] == [45, 45, 1800, 30600, 5400, 2]
    for text in ("", "soon", "-5m", "0s", "9d", "1h30", float("nan")):
        with pytest.raises(FacetellError, match="not a duration"):
            seconds(text)


def test_settings_are_typed_and_checked():
    task = tasks.recipe("deepfake", "quick", {"epochs": "3", "pretrained": "false", "held_out_ops": "blur, webp"})
    assert (task.training.epochs, task.pretrained, task.held_out_ops) == (3, False, ("blur", "webp"))
    assert tasks.recipe("deepfake", "quick", {"stride": "none"}).stride is None
    for settings, message in (
        ({"learning_rat": 1}, "did you mean 'learning_rate'"),
        ({"batch_size": "0"}, "batch_size=0"),
        ({"held_out_ops": "jpg"}, "did you mean 'jpeg'"),
    ):
        with pytest.raises(FacetellError, match=message):
            tasks.recipe("deepfake", "quick", settings)


@pytest.mark.parametrize(
    ("listed", "present"),
    [
        (["test/videos/1.txt"], ["train/videos/1.txt"]),
        (["test/videos/1.txt"], ["videos/1.txt"]),
        (["videos/1.txt"], ["train/videos/1.txt"]),
        (["1.txt", "2.txt"], ["train/1.txt", "test/2.txt"]),
        (["a/1.txt", "a/2.txt"], ["old/a/1.txt", "a/2.txt"]),
        (["A.txt", "a.txt"], ["a.txt"]),
    ],
)
def test_a_listed_file_that_is_absent_is_not_answered_from_another(listed, present, tmp_path):
    for name in present:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "test.csv").write_text("\n".join(["path", *listed]))
    found = [item.path.exists() for _, item in submission_rows([tmp_path / "test.csv"], None).items]
    assert found == [False] + [True] * (len(listed) - 1)
