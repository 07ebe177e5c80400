"""Episodes that vary, and episodes as files."""

import gc
import hashlib
import random
import subprocess
import sys

import jax
import numpy as np
import pytest

from fsljax import InputError
from fsljax.data.episode_files import episodes_as_csv, read_episodes
from fsljax.data.episodes import EpisodeShape, sample_episodes
from fsljax.data.noise import Noise
from fsljax.data.protocols import describe, draw_groups
from fsljax.data.store import Split
from tests.data.test_episodes import COUNTS, LABELS
from tests.helpers import ROOT

CLASSES = ["-a", *"bcdefghi"]
NAMES = [f"test/{CLASSES[label]}/{row - np.searchsorted(LABELS, label)}.png" for row, label in enumerate(LABELS)]
SPLIT = Split("test", CLASSES, NAMES, *[LABELS] * 4)
VARYING = EpisodeShape(2, 1, 3, most_way=4, most_shot=3, dirichlet=2.0)


def fingerprint(rows):
    return hashlib.sha256(rows.astype("<i4").tobytes()).hexdigest()[:12]


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("none", "b92152c27705"),
        ("paper", "26b4a9fb086a"),
        ("permuted", "8fb5c2a3584b"),
        ("symmetric", "9bff4e2eb807"),
        ("paired", "f3cd78faf50d"),
        ("outlier", "1b467b364c92"),
    ],
)
def test_episodes_are_those_of_the_first_release(kind, expected):
    assert (
        fingerprint(sample_episodes(EpisodeShape(5, 5, 3, Noise(kind)), COUNTS, 2**31 - 1, 2, range(100)).rows)
        == expected
    )


def test_drawing_episodes_does_not_involve_jax():
    subprocess.run(
        [sys.executable, "-c", "import sys; sys.modules['jax'] = None; import fsljax.data.protocols"],
        cwd=ROOT,
        check=True,
    )


def test_imbalanced_queries_have_the_dirichlets_spread():
    (group,) = draw_groups(EpisodeShape(5, 1, 15, dirichlet=2.0), np.full(9, 100, np.int32), 0, 0, 2000)
    shares = (group.labels[..., None] == np.arange(5)).mean(1)
    assert group.labels.shape == (2000, 75) and describe([group]) == "5-way 1-shot with imbalanced queries"
    np.testing.assert_allclose(shares.mean(0), 0.2, atol=0.01)
    np.testing.assert_allclose(shares.var(0), 0.2 * 0.8 / 11, rtol=0.1)


def test_varying_episodes_are_sound_even_where_classes_are_small():
    groups = draw_groups(EpisodeShape(2, 1, 10, most_way=4, most_shot=3, dirichlet=0.5), COUNTS, 0, 0, 600)
    assert describe(groups) == "2 to 4-way 1 to 3-shot with imbalanced queries"
    assert sorted(np.concatenate([group.numbers for group in groups])) == list(range(600))
    for way, group in enumerate(groups, 2):
        assert abs(len(group.numbers) - 200) < 40 and group.labels.shape[1] == 10 * way
        assert group.mask.sum(2).mean() == pytest.approx(2, abs=0.1)
        assert (LABELS[group.query] == np.take_along_axis(group.classes, group.labels, 1)).all()
        assert (LABELS[group.support] == group.classes[..., None])[group.mask].all()
        for support, mask, query in zip(group.support, group.mask, group.query, strict=True):
            assert len({*support[mask], *query}) == mask.sum() + len(query)


def test_more_episodes_begin_with_the_same_ones():
    few, more = (episodes_as_csv(draw_groups(VARYING, COUNTS, 0, 0, count), SPLIT) for count in (20, 40))
    assert more.startswith(few) and hashlib.sha256(few).hexdigest()[:12] == "8c8c1824e453"


@pytest.mark.parametrize("shape", [VARYING, EpisodeShape(5, 5, 3, Noise("outlier")), EpisodeShape(3, 0, 2)], ids=str)
def test_a_file_gives_back_its_episodes(tmp_path, shape):
    groups = draw_groups(shape, COUNTS, 2**31 - 1, 2, 100 if shape.noise.kind != "none" else 40)
    (tmp_path / "e.csv").write_bytes(content := episodes_as_csv(groups, SPLIT))
    assert b",'-a," in content
    jax.tree.map(np.testing.assert_array_equal, read_episodes(tmp_path / "e.csv", SPLIT), groups)


LINES = ["x,support,b,b/0.png", "x,support,c,c/0.png", "x,support,c,c/1.png", "x,query,c,c/2.png", "x,query,b,b/1.png"]


def read(tmp_path, lines):
    (tmp_path / "e.csv").write_text("\n".join(["episode,role,label,filename", *lines]))
    return read_episodes(tmp_path / "e.csv", SPLIT)


def test_another_code_bases_file_may_have_other_folders_and_any_order(tmp_path):
    lines = [line.replace("/", "\\").replace(",b\\", ",C:\\data\\b\\").replace("query", "Query") for line in LINES]
    random.Random(0).shuffle(lines)
    (group,) = read(tmp_path, lines)
    shots = {
        CLASSES[label]: {NAMES[row] for row in rows[mask]}
        for label, rows, mask in zip(group.classes[0], group.support[0], group.mask[0], strict=True)
    }
    assert shots == {"b": {"test/b/0.png"}, "c": {"test/c/0.png", "test/c/1.png"}}
    assert {
        NAMES[row]: CLASSES[group.classes[0, label]] for row, label in zip(group.query[0], group.labels[0], strict=True)
    } == {"test/c/2.png": "c", "test/b/1.png": "b"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x,test,b,b/2.png", "line 7: the role 'test' is neither"),
        ("x,query,z,b/2.png", "has no class 'z'"),
        ("x,query,b,b/99.png", "fits no image of the test split"),
        ("x,query,b,2.png", "fits test/-a/2.png, test/b/2.png"),
        ("x,support,b,train/z/30.png", "fits no image of the test split"),
        ("x,query,b,c/3.png", "is of the class c"),
        ("x,query,b,b/0.png", "has this image twice"),
        ("x,query,d,d/0.png", "no support image of this query's class"),
        ("y,support,d,d/0.png", "episode y needs a query"),
    ],
)
def test_a_faulty_line_is_named(tmp_path, line, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, [*LINES, line])


def test_garbage_is_collected_again_after_a_file_is_refused(tmp_path):
    (path := tmp_path / "episodes.csv").write_text("episode,role,label,filename\n0,shot,b,0.png\n")
    with pytest.raises(InputError, match="neither support nor query"):
        read_episodes(path, SPLIT)
    assert gc.isenabled()
