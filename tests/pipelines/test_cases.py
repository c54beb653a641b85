"""Verdict, stage and differences on labelled pipelines. `benchmarks.pipelines` runs all the siblings."""

import json

import pytest

from tests.pipelines.catalogue import CASES, UNSEEN
from tests.pipelines.labelled import scored

SOME_SIBLINGS = [
    "detections: border left in",
    "detections: classes from one",
    "detections: stretch, rightly undone",
    "photos: BGR of 0 to 255",
    "photos: EXIF by OpenCV, BGR",
    "photos: black border for grey",
    "photos: bytes inside, labels",
    "photos: bytes reversed",
    "photos: crop and another filter",
    "photos: float16",
    "photos: kept methods, BGR",
    "photos: labels reversed, no softmax",
    "photos: made in the call, BGR",
    "photos: normalised twice",
    "photos: softmax inside, and again",
    "photos: threshold on logits",
    "photos: traced forward, with values, BGR",
    "photos: traced, with a binding, BGR",
    "photos: width for height, reshaped",
    "programs: best two inside",
    "programs: left in training mode",
    "programs: picture cut, not rounded",
    "programs: picture in BGR",
    "programs: two models, BGR in the second",
    "programs: wrong output",
    "sequences: state dropped",
    "sequences: streamed, labels",
    "sequences: streamed, scaled",
    "sequences: written by other weights",
    "sequences: written from the first position",
    "sequences: written, padded",
    "sounds: rate and base, of features with a floor",
    "sounds: no peak normalisation",
    "sounds: rate, of features",
    "sounds: start for centre",
    "tables: column by column",
    "tables: in place",
    "tables: scaled inside, and outside",
    "tables: sorted names",
    "tables: target not scaled back",
    "tables: whole numbers",
    "texts: cased and not masked",
    "texts: first token, nearest topic",
    "texts: mean with padding",
    "texts: no special tokens, moods in another order",
    "texts: padded on the left",
    "texts: singly, labels",
]
NOT_ALL_NAMED = ("cutouts_have_stepped_edges", "vectors_depend_on_their_batch", "word_tags_are_all_unsure")


@pytest.mark.parametrize(
    "name", [*CASES, *(pytest.param(n, marks=pytest.mark.slow) for n in (*UNSEEN, *SOME_SIBLINGS))]
)
def test_verdict_stage_and_differences(compared, name):
    case, result = compared(name)
    assert scored(case, result) == (True, True, name not in NOT_ALL_NAMED), result
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["stage"] == case.stage


def test_each_difference_has_its_numbers_its_samples_and_its_share(compared):
    _, result = compared("sound_scores_in_the_thousands")
    table = result.to_frame()
    assert "32,768 times too large" in table.message["scale"]
    assert table.samples.to_dict() == {"scale": (0, 1, 2, 3, 4, 5), "layout": (0, 1, 3, 4)}  # 2 and 5 are mono
    assert table.share.sum() == pytest.approx(1) and table.share["scale"] > table.share["layout"] > 0.1
    assert result.samples().differences[2] == ("scale",)


def test_equal_labels_with_other_scores_are_told_apart(compared):
    _, result = compared("other_label_for_colourful_photos")
    assert result.samples().status.value_counts().to_dict() == {"answer differs": 7, "scores differ": 1}
    with pytest.raises(AssertionError, match="Red and blue are exchanged"):
        result.assert_close()


def test_a_wrong_file_is_handed_to_compare(compared):
    _, result = compared("close_but_never_equal")
    assert result.comparison.culprit.endswith("Conv")
    assert result.comparison.summary in result.summary


def test_what_cannot_be_named_is_other_with_its_measurements(compared):
    _, result = compared("sounds: pre-emphasis")
    assert result.differences == ("other",) and not result.fix
    assert "correlation" in result.summary
