import numpy as np
import pytest

from fsljax.base.errors import InputError
from fsljax.data.episodes import Episodes, EpisodeShape, sample_episodes
from fsljax.data.noise import Noise
from fsljax.data.sampling import distinct, keys_of
from fsljax.semantics.knowledge import Knowledge, make_task

COUNTS = np.array([16, 40, 17, 16, 25, 16, 30, 19, 16], np.int32)
LABELS = np.arange(len(COUNTS)).repeat(COUNTS)


def draw(kind="none", count=2000, shot=5):
    classes, rows = sample_episodes(EpisodeShape(5, shot, 3, Noise(kind)), COUNTS, 0, 0, range(count))
    return classes, rows[:, : 5 * shot].reshape(count, 5, shot), rows[:, 5 * shot :].reshape(count, 5, 3)


def test_every_ordered_draw_is_equally_likely():
    draws = distinct(keys_of(0, 0, range(480)), 3, np.full((1, 100), 4)).reshape(-1, 3)
    outcomes, counts = np.unique(draws, axis=0, return_counts=True)
    assert len(outcomes) == 24
    assert all(len(set(outcome)) == 3 for outcome in outcomes)
    assert np.abs(counts - 2000).max() < 180


@pytest.mark.parametrize("kind", ["none", "paper", "permuted", "symmetric", "paired", "outlier"])
def test_no_image_comes_twice_and_queries_are_those_of_the_clean_episode(kind):
    classes, support, query = draw(kind)
    everything = np.sort(np.concatenate([support, query], 2).reshape(len(classes), -1))
    assert (np.diff(everything) > 0).all()
    assert (np.diff(np.sort(classes)) > 0).all()
    assert (LABELS[query] == classes[..., None]).all()
    assert np.array_equal(query, draw(shot=1)[2])
    assert set(everything.ravel()) == set(range(len(LABELS)))


def test_an_episode_depends_only_on_its_seed_and_number():
    def rows(seed, numbers):
        return sample_episodes(EpisodeShape(), COUNTS + 4, seed, 0, numbers).rows

    assert np.array_equal(rows(0, range(10))[7:], rows(0, range(7, 10)))
    assert not np.array_equal(rows(0, range(10)), rows(1, range(10)))


@pytest.mark.parametrize(
    ("kind", "share"), [("none", 0), ("paper", 0.4 * 0.5 * 0.8), ("symmetric", 0.4), ("paired", 0.4), ("outlier", 0.4)]
)
def test_wrong_shots_have_their_rate_at_every_position(kind, share):
    classes, support, _ = draw(kind)
    wrong = LABELS[support] != classes[..., None]
    assert wrong.sum(2).max() == (2 if share else 0)
    np.testing.assert_allclose(wrong.mean((0, 1)), share, atol=0.02)
    inside = (LABELS[support][..., None] == classes[:, None, None]).any(-1)
    assert np.array_equal(inside, ~wrong if kind == "outlier" else np.ones_like(wrong))


def test_paired_noise_takes_each_class_from_one_other():
    classes, support, _ = draw("paired")
    donors = LABELS[support][LABELS[support] != classes[..., None]].reshape(-1, 5, 2)
    assert (donors[..., 0] == donors[..., 1]).all()
    assert np.array_equal(np.sort(donors[..., 0]), np.sort(classes))


def test_permuted_noise_moves_two_shots_together_and_a_class_may_get_its_own_back():
    classes, support, _ = draw("permuted", count=40_000)
    votes = (LABELS[support][..., None] == classes[:, None, None]).sum(2)
    moved = votes - 3 * np.eye(5)
    assert set(moved.ravel()) == {0, 2} and (moved.sum(1) == 2).all()
    np.testing.assert_allclose(moved.mean(0), 2 / 5, atol=0.015)


def test_symmetric_noise_leaves_the_true_class_the_plurality():
    classes, rows = sample_episodes(EpisodeShape(5, 5, 3, Noise("symmetric", 0.6)), COUNTS, 0, 0, range(300))
    votes = (LABELS[rows[:, :25]].reshape(-1, 5, 5, 1) == classes[:, None, None]).sum(2)
    assert (np.diagonal(votes, axis1=1, axis2=2) == 2).all()
    assert (votes * (1 - np.eye(5))).max() == 1


def test_a_mislabelled_shot_gets_the_attributes_of_its_given_label():
    shape = EpisodeShape(5, 5, 3, Noise("paired"))
    episode = Episodes(*(part[0] for part in sample_episodes(shape, COUNTS, 0, 0, range(1))))
    knowledge = Knowledge(class_attributes=np.arange(len(COUNTS), dtype="f")[:, None])
    task = make_task(shape, episode, knowledge, LABELS[episode.rows].__getitem__, train=False)
    assert (task.support != episode.classes[:, None]).sum() == 10  # Here the items are their true classes.
    assert (task.support_attributes[..., 0] == episode.classes[:, None]).all()


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        (EpisodeShape(way=10), "9 classes, too few for 10-way"),
        (EpisodeShape(query=12), r"needs 17 images.*a \(16\), d \(16\)"),
        (EpisodeShape(shot=1, noise=Noise("paper")), "makes 0 of 1 shots wrong"),
        (EpisodeShape(query=1, noise=Noise("symmetric", 0.8)), "cannot lead"),
        (EpisodeShape(way=9, query=1, noise=Noise("outlier")), "too few outside"),
    ],
)
def test_impossible_episodes_are_refused(shape, message):
    with pytest.raises(InputError, match=message):
        shape.check("val", list("abcdefghi"), COUNTS)
